#pragma once

#include "posterium/linalg/dense.hpp"
#include "posterium/parallel/communicator.hpp"

namespace posterium::linalg {

/// The lower triangle of a square matrix, in column panels that are distributed cyclically over the ranks. It suits a
/// matrix that every rank applies to its own right-hand sides: panels are broadcast one at a time, so no rank holds the
/// whole matrix. Every function except `size` is collective.
class PanelMatrix {
 public:
  /// Returns the block (`rows`, `cols`) of one panel, where `rows` starts at the diagonal. Called only on the owner.
  using PanelGenerator = std::function<Matrix(Range rows, Range cols)>;
  PanelMatrix(const parallel::Communicator& comm, Index order, const PanelGenerator& generate_panel);
  static PanelMatrix make_identity(const parallel::Communicator& comm, Index order);
  /// `local_rows` holds this rank's consecutive rows of the matrix, in rank order.
  static PanelMatrix make_from_rows(const parallel::Communicator& comm, View local_rows);

  Index size() const { return order_; }
  /// The rows `requested_rows`, with zeros above the diagonal. The range may differ between ranks.
  Matrix fetch_rows(Range requested_rows) const;

  /// A += ZZᵀ, summed over the `z` of all ranks.
  void add_gram(View z);
  /// A = LLᵀ in place; false if A is not positive definite.
  [[nodiscard]] bool factorize();

  /// log |LLᵀ|
  double compute_log_determinant() const;
  /// B = L⁻¹B or L⁻ᵀB, depending on `op`, for a rank-local `b`. Each rank receives L once.
  void solve(Op op, MutableView b) const;
  /// B = (LLᵀ)⁻¹ Σ B, where the sum is over all ranks. Communicates only B.
  void solve_sum(MutableView b) const;

 private:
  struct Panel {
    Range cols;
    int owner;
    Matrix values;  ///< Empty on the other ranks.
  };
  bool is_local(const Panel& panel) const { return panel.owner == comm_.rank(); }
  Range get_trailing_range(const Panel& panel) const { return {panel.cols.end, order_}; }
  /// Returns the values of `panel` on every rank, in `buffer` if there are several ranks.
  View broadcast_panel(const Panel& panel, Matrix& buffer) const;

  parallel::Communicator comm_;
  Index order_;
  std::vector<Panel> panels_;
};

}  // namespace posterium::linalg
