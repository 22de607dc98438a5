/// The Matérn kernels of smoothness ν = TwiceNu/2 are functions of r = √(2νs).
template <int TwiceNu>
struct MaternDistance {
  /// The cap keeps an overflowed distance from meeting a zero factor and giving NaN.
  POSTERIUM_FORMULA static Real transform(Real s) { return Sqrt(Mul(splat(TwiceNu), Min(s, splat(1e200)))); }
};

/// k = σ² exp(−r)
struct Matern12 : MaternDistance<1> {
  static constexpr formulas::KernelFamily family{.name = "matern12"};

  POSTERIUM_FORMULA static void evaluate(Real r, Real variance, double /*shape*/, Real& value, Real& slope) {
    value = Mul(variance, exp_negative(r));
    slope = IfThenElseZero(Gt(r, splat(1e-100)), Div(value, r));
  }
};

/// k = σ² (1 + r) exp(−r)
struct Matern32 : MaternDistance<3> {
  static constexpr formulas::KernelFamily family{.name = "matern32"};

  POSTERIUM_FORMULA static void evaluate(Real r, Real variance, double /*shape*/, Real& value, Real& slope) {
    const Real decay = Mul(variance, exp_negative(r));
    value = MulAdd(decay, r, decay);
    slope = Mul(splat(3), decay);
  }
};

/// k = σ² (1 + r + r²/3) exp(−r)
struct Matern52 : MaternDistance<5> {
  static constexpr formulas::KernelFamily family{.name = "matern52"};

  POSTERIUM_FORMULA static void evaluate(Real r, Real variance, double /*shape*/, Real& value, Real& slope) {
    const Real decay = Mul(variance, exp_negative(r));
    const Real first_order = MulAdd(decay, r, decay);
    value = MulAdd(Mul(decay, r), Mul(r, splat(1.0 / 3)), first_order);
    slope = Mul(splat(5.0 / 3), first_order);
  }
};
