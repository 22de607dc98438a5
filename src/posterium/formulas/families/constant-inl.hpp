/// k = σ²
struct Constant {
  static constexpr formulas::KernelFamily family{.name = "constant", .embedding = formulas::Embedding::none};

  POSTERIUM_FORMULA static void evaluate(Real /*s*/, Real variance, double /*shape*/, Real& value, Real& slope) {
    value = variance;
    slope = splat(0);
  }
};
