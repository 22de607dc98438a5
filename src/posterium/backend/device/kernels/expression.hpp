#pragma once

#include "posterium/core/view.hpp"
#include "posterium/formulas/scalar.hpp"

/// The bodies of the device kernels. Each is a struct of arguments with a call operator on a 2-D thread index, where
/// consecutive x access consecutive memory. A body uses no shared memory, barriers or atomics, so a loop on the host
/// runs it too, and its results do not depend on the schedule. All pointers and views refer to device memory.
namespace posterium::backend::device {

struct ThreadCounts {
  Index x = 0;
  Index y = 0;
};

/// One step of a kernel expression in postfix order.
struct Instruction {
  enum class Operation { term, sum, product };
  Operation operation = Operation::term;
  // The rest describes a term, as kernels::TermProgram does.
  int family_index = 0;
  formulas::Pairing pairing = formulas::Pairing::squared_distance;
  int first_feature = 0;  ///< A column of the packed points.
  int feature_count = 0;
  double variance = 0;
  double shape = 0;
};

/// With the deeper operand first, an expression of up to 2ᵈ⁻¹ terms needs a stack of depth d.
inline constexpr int max_stack_depth = 7;

/// A kernel expression on one tile.
struct KernelProgram {
  const Instruction* instructions = nullptr;
  int instruction_count = 0;
  const double* inverse_lengthscales = nullptr;  ///< For each column of the packed points.
  View row_points{};                             ///< Packed, with a row for each point.
  View col_points{};

  /// Evaluates `term` between row i and the `Width` columns from j on. Columns beyond the tile repeat its last.
  template <int Width>
  POSTERIUM_HOST_DEVICE void evaluate_term(const Instruction& term, Index i, Index j,
                                           std::array<formulas::scalar::TermValue, Width>& results) const {
    std::array<double, Width> s{};
    const int last = static_cast<int>(std::min<Index>(Width, col_points.rows() - j)) - 1;
    for (int k = term.first_feature; k < term.first_feature + term.feature_count; ++k) {
      const double a = row_points(i, k);
      const double* b = &col_points(j, k);
      const double weight = inverse_lengthscales[k];
      if (term.pairing == formulas::Pairing::inner_product) {
        for (int c = 0; c < Width; ++c) s[c] += a * weight * (b[c < last ? c : last] * weight);
        continue;
      }
      for (int c = 0; c < Width; ++c) {
        const double difference = (a - b[c < last ? c : last]) * weight;
        s[c] += difference * difference;
      }
    }
    for (int c = 0; c < Width; ++c) {
      results[c] = formulas::scalar::evaluate_family(formulas::scalar::KernelFamilies{}, term.family_index, s[c],
                                                     term.variance, term.shape);
    }
  }

  /// The term at `instruction_index` and its derivatives, each times ∂K/∂(that term's value).
  POSTERIUM_HOST_DEVICE formulas::scalar::TermValue differentiate_term(int instruction_index, Index i, Index j) const {
    // Forward-mode differentiation. The top of the stack stays in registers.
    std::array<formulas::scalar::TermValue, 1> selected;
    std::array<double, max_stack_depth> values;
    std::array<double, max_stack_depth> tangents;
    double value = 0;
    double tangent = 0;
    for (int index = 0, depth = 0; index < instruction_count; ++index) {
      const Instruction& instruction = instructions[index];
      if (instruction.operation == Instruction::Operation::term) {
        if (index > 0) {
          values[depth] = value;
          tangents[depth++] = tangent;
        }
        std::array<formulas::scalar::TermValue, 1> term;
        evaluate_term<1>(instruction, i, j, term);
        if (index == instruction_index) selected = term;
        value = term[0].value;
        tangent = index == instruction_index ? 1 : 0;
      } else if (--depth; instruction.operation == Instruction::Operation::sum) {
        value += values[depth];
        tangent += tangents[depth];
      } else {
        tangent = tangent * values[depth] + value * tangents[depth];
        value *= values[depth];
      }
    }
    return {tangent * selected[0].value, tangent * selected[0].slope, tangent * selected[0].shape_slope};
  }
};

/// out = K
struct FillExpression {
  /// A thread computes this many entries of a row, which share their loads.
  static constexpr int width = 8;

  KernelProgram program;
  MutableView out;

  ThreadCounts get_thread_counts() const { return {out.rows(), ceil_div(out.cols(), width)}; }

  POSTERIUM_HOST_DEVICE void operator()(Index i, Index group) const {
    const Index j = group * width;
    std::array<std::array<double, width>, max_stack_depth> stack;
    std::array<double, width> top{};
    for (int index = 0, depth = 0; index < program.instruction_count; ++index) {
      const Instruction& instruction = program.instructions[index];
      if (instruction.operation == Instruction::Operation::term) {
        if (index > 0) stack[depth++] = top;
        std::array<formulas::scalar::TermValue, width> terms;
        program.evaluate_term<width>(instruction, i, j, terms);
        for (int c = 0; c < width; ++c) top[c] = terms[c].value;
        continue;
      }
      const bool is_sum = instruction.operation == Instruction::Operation::sum;
      --depth;
      for (int c = 0; c < width; ++c) top[c] = is_sum ? top[c] + stack[depth][c] : top[c] * stack[depth][c];
    }
    for (int c = 0; c < width; ++c) {
      if (j + c < out.cols()) out(i, j + c) = top[c];
    }
  }
};

}  // namespace posterium::backend::device
