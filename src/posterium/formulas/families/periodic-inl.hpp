/// k = σ² exp(−2 Σₖ sin²(πΔₖ/pₖ)/ℓₖ²), which is the RBF kernel of the points (cos, sin)(2πx/p)
struct Periodic : Rbf {
  static constexpr formulas::KernelFamily family{.name = "periodic", .embedding = formulas::Embedding::circle};
};
