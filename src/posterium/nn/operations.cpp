#include "posterium/nn/operations.hpp"

#include <cmath>

#include "posterium/nn/simd/rows.hpp"

namespace posterium::nn {
namespace {

void accumulate_gradient(const float* gradient, Tensor input) {
  if (input->gradient == nullptr) return;
  if (input->mark_gradient_written()) {
    simd::get_row_kernels().axpy(1, gradient, input->gradient, input->size());
  } else {
    std::copy_n(gradient, input->size(), input->gradient);
  }
}

/// Adds row i of the gradient of `output` to row rows[i] of the gradient of `input`.
void scatter_gradient(Tensor output, std::span<const Index> rows, Tensor input) {
  if (input->gradient == nullptr) return;
  float* input_gradient = input->get_gradient_accumulator();
  const auto axpy = simd::get_row_kernels().axpy;
  for (Index i = 0; i < output->rows; ++i)
    axpy(1, output->gradient + i * output->cols, input_gradient + rows[i] * output->cols, output->cols);
}

/// Zeroes the gradient of a ReLU's `output` wherever that output is zero.
void mask_relu_gradient(Tensor output) {
  simd::get_row_kernels().backpropagate_relu_bias(output->data, output->gradient, 1, output->size(), nullptr);
}

/// A result that requires a gradient only if `input` does.
Tensor make_dependent_output(Tape& tape, Tensor input, Index row_count) {
  return input->gradient != nullptr ? tape.make_output(row_count, input->cols)
                                    : tape.make_input(row_count, input->cols);
}

}  // namespace

Tensor apply_linear(Tape& tape, Tensor x, Tensor w, Tensor bias, FusedActivation activation) {
  const Index fan_in = w->rows;
  const Index fan_out = w->cols;
  const bool has_relu = activation == FusedActivation::relu;
  Tensor y = tape.make_output(x->rows, fan_out);
  simd::multiply({x->data, x->rows, fan_in, fan_in}, {w->data, fan_out, fan_out},
                 {y->data, fan_out, false, bias != nullptr ? bias->data : nullptr, has_relu});
  tape.record_backward(y, [=] {
    // A chunk of at most 256 rows of dy stays in cache for all three gradients: db = Σ dy, dW = xᵀdy and dx = dy Wᵀ.
    const Index chunk_count = ceil_div(y->rows, 256);
    const bool accumulates = x->gradient != nullptr && x->mark_gradient_written();
    for (Index chunk = 0; chunk < chunk_count; ++chunk) {
      const Range rows = get_even_partition(y->rows, chunk_count, chunk);
      float* dy = y->gradient + rows.begin * fan_out;
      simd::get_row_kernels().backpropagate_relu_bias(has_relu ? y->row(rows.begin) : nullptr, dy, rows.size(), fan_out,
                                                      bias != nullptr ? bias->gradient : nullptr);
      simd::multiply({x->row(rows.begin), fan_in, rows.size(), 1, fan_in}, {dy, fan_out, fan_out},
                     {w->gradient, fan_out, true});
      if (x->gradient != nullptr)
        simd::multiply({dy, rows.size(), fan_out, fan_out}, {w->data, fan_in, 1, fan_out},
                       {x->gradient + rows.begin * fan_in, fan_in, accumulates});
    }
  });
  return y;
}

Tensor add(Tape& tape, Tensor a, Tensor b) {
  Tensor y = tape.make_output(a->rows, a->cols);
  std::transform(a->data, a->data + a->size(), b->data, y->data, std::plus());
  tape.record_backward(y, [=] {
    accumulate_gradient(y->gradient, a);
    accumulate_gradient(y->gradient, b);
  });
  return y;
}

Tensor square(Tape& tape, Tensor x) {
  Tensor y = make_dependent_output(tape, x, x->rows);
  std::transform(x->data, x->data + x->size(), x->data, y->data, std::multiplies());
  tape.record_backward(y, [=] {
    for (Index i = 0; i < y->size(); ++i) y->gradient[i] *= 2 * x->data[i];
    accumulate_gradient(y->gradient, x);
  });
  return y;
}

Tensor apply_relu(Tape& tape, Tensor x) {
  Tensor y = tape.make_output(x->rows, x->cols);
  std::transform(x->data, x->data + x->size(), y->data, [](float value) { return std::max(value, 0.0F); });
  tape.record_backward(y, [=] {
    mask_relu_gradient(y);
    accumulate_gradient(y->gradient, x);
  });
  return y;
}

Tensor reparameterize(Tape& tape, Tensor mean, Tensor variance, Tensor noise) {
  constexpr float epsilon = 1e-16F;  // Keeps the derivative of the square root finite.
  Tensor y = tape.make_output(mean->rows, mean->cols);
  for (Index i = 0; i < y->size(); ++i)
    y->data[i] = mean->data[i] + std::sqrt(variance->data[i] + epsilon) * noise->data[i];
  tape.record_backward(y, [=] {
    accumulate_gradient(y->gradient, mean);
    for (Index i = 0; i < y->size(); ++i)
      y->gradient[i] *= 0.5F * noise->data[i] / std::sqrt(variance->data[i] + epsilon);
    accumulate_gradient(y->gradient, variance);
  });
  return y;
}

Tensor gather_add_relu(Tape& tape, Tensor a, std::span<const Index> a_rows, Tensor b, std::span<const Index> b_rows) {
  Tensor y = tape.make_output(std::ssize(a_rows), a->cols);
  const auto add_relu = simd::get_row_kernels().add_relu;
  for (Index i = 0; i < y->rows; ++i) add_relu(a->row(a_rows[i]), b->row(b_rows[i]), y->row(i), y->cols);
  tape.record_backward(y, [=] {
    mask_relu_gradient(y);
    scatter_gradient(y, a_rows, a);
    scatter_gradient(y, b_rows, b);
  });
  return y;
}

Tensor gather_rows(Tape& tape, Tensor x, std::span<const Index> rows) {
  Tensor y = make_dependent_output(tape, x, std::ssize(rows));
  for (Index i = 0; i < y->rows; ++i) std::copy_n(x->row(rows[i]), x->cols, y->row(i));
  tape.record_backward(y, [=] { scatter_gradient(y, rows, x); });
  return y;
}

Tensor compute_segment_means(Tape& tape, Tensor x, SegmentOffsets offsets) {
  Tensor y = tape.make_output(std::ssize(offsets) - 1, x->cols);
  const auto for_each_input_row = [=](auto visit) {
    for (Index segment = 0; segment < y->rows; ++segment) {
      for (Index i = offsets[segment]; i < offsets[segment + 1]; ++i)
        visit(1 / static_cast<float>(offsets[segment + 1] - offsets[segment]), segment * x->cols, i * x->cols);
    }
  };
  const auto axpy = simd::get_row_kernels().axpy;
  std::fill_n(y->data, y->size(), 0.0F);
  for_each_input_row([=](float weight, Index y_offset, Index x_offset) {
    axpy(weight, x->data + x_offset, y->data + y_offset, x->cols);
  });
  tape.record_backward(y, [=] {
    float* dx = x->get_gradient_accumulator();
    for_each_input_row([=](float weight, Index y_offset, Index x_offset) {
      axpy(weight, y->gradient + y_offset, dx + x_offset, x->cols);
    });
  });
  return y;
}

Tensor add_layer_norm(Tape& tape, Tensor a, Tensor b, Tensor weight, Tensor bias) {
  Tensor y = tape.make_output(a->rows, a->cols);
  float* normalized = tape.allocate<float>(y->size()).data();
  float* inverse_stds = tape.allocate<float>(y->rows).data();
  simd::get_row_kernels().add_layer_norm(a->data, b->data, weight->data, bias->data, y->rows, y->cols, normalized,
                                         inverse_stds, y->data);
  tape.record_backward(y, [=] {
    simd::get_row_kernels().backpropagate_layer_norm(normalized, inverse_stds, weight->data, y->rows, y->cols,
                                                     y->gradient, weight->gradient, bias->gradient);
    accumulate_gradient(y->gradient, a);
    accumulate_gradient(y->gradient, b);
  });
  return y;
}

}  // namespace posterium::nn
