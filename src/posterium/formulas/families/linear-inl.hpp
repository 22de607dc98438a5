/// k = σ² Σₖ xₖx′ₖ/ℓₖ²
struct Linear {
  static constexpr formulas::KernelFamily family{.name = "linear", .pairing = formulas::Pairing::inner_product};

  POSTERIUM_FORMULA static void evaluate(Real s, Real variance, double /*shape*/, Real& value, Real& slope) {
    value = Mul(variance, s);
    slope = Mul(variance, splat(-2));
  }
};
