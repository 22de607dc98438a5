/// k = σ² exp(−s/2)
struct Rbf {
  static constexpr formulas::KernelFamily family{.name = "rbf"};

  POSTERIUM_FORMULA static void evaluate(Real s, Real variance, double /*shape*/, Real& value, Real& slope) {
    value = slope = Mul(variance, exp_negative(Mul(splat(0.5), s)));
  }
};
