/// k = σ² (1 + u)^−α, where u = s/2α
struct RationalQuadratic {
  static constexpr formulas::KernelFamily family{
      .name = "rq", .shape = {.name = "alpha", .min = 1e-4, .max = 1e6, .natural_power = -1}};

  POSTERIUM_FORMULA static Real compute_u(Real s, double alpha) {
    return Mul(Min(s, splat(1e200)), splat(0.5 / alpha));
  }

  POSTERIUM_FORMULA static void evaluate(Real s, Real variance, double alpha, Real& value, Real& slope) {
    const Real u = compute_u(s, alpha);
    value = Mul(variance, exp_negative(Mul(splat(alpha), log_one_plus(u))));
    slope = Div(value, Add(splat(1), u));
  }

  /// α (u/(1 + u) − log(1 + u))
  POSTERIUM_FORMULA static Real differentiate_shape(Real s, double alpha) {
    const Real u = compute_u(s, alpha);
    return Mul(splat(alpha), Sub(Div(u, Add(splat(1), u)), log_one_plus(u)));
  }
};
