// The attention weights P are stored transposed, with a row for each key and a column for each query. The softmax then
// needs no horizontal SIMD reduction, and every matrix product reads its right operand by rows.

#include "posterium/nn/operations.hpp"
#include "posterium/nn/simd/rows.hpp"

namespace posterium::nn {
namespace {

/// A range of the queries of one segment, with all keys of that segment. A `query_matrix` has the shape of Q, a
/// `key_matrix` has the shape of K, and `scores` has the shape of one head's Pᵀ.
struct AttentionTile {
  Range queries;
  Range keys;
  Index head_count;
  Index cols;
  float* weights = nullptr;  ///< Pᵀ of each head in turn.

  /// The query count, padded to whole SIMD vectors.
  Index get_score_stride() const { return round_up(queries.size(), simd::get_segment_length()); }
  Index get_head_width() const { return cols / head_count; }
  Index get_score_count() const { return keys.size() * get_score_stride(); }
  Index get_query_offset(Index head) const { return queries.begin * cols + head * get_head_width(); }
  Index get_key_offset(Index head) const { return keys.begin * cols + head * get_head_width(); }

  /// The transpose of this tile's rows of `query_matrix`, padded with zeros.
  const float* transpose_queries(Tape& tape, const float* query_matrix) const {
    const std::span<float> transposed = tape.allocate<float>(cols * get_score_stride());
    std::ranges::fill(transposed, 0.0F);
    simd::transpose(query_matrix + get_query_offset(0), queries.size(), cols, cols, transposed.data(),
                    get_score_stride());
    return transposed.data();
  }

  /// scores = key_matrix · transposed_queries, over the columns of `head`.
  void compute_scores(Index head, const float* key_matrix, const float* transposed_queries, float* scores) const {
    simd::multiply(
        {key_matrix + get_key_offset(head), keys.size(), get_head_width(), cols},
        {transposed_queries + head * get_head_width() * get_score_stride(), get_score_stride(), get_score_stride()},
        {scores, get_score_stride()});
  }

  /// query_matrix = scoresᵀ · key_matrix, or += if `accumulates`, in the columns of `head`.
  void contract_keys(Index head, const float* scores, const float* key_matrix, float* query_matrix,
                     bool accumulates) const {
    simd::multiply({scores, queries.size(), keys.size(), 1, get_score_stride()},
                   {key_matrix + get_key_offset(head), get_head_width(), cols},
                   {query_matrix + get_query_offset(head), cols, accumulates});
  }

  /// key_matrix += scores · query_matrix, in the columns of `head`.
  void contract_queries(Index head, const float* scores, const float* query_matrix, float* key_matrix) const {
    simd::multiply({scores, keys.size(), queries.size(), get_score_stride()},
                   {query_matrix + get_query_offset(head), get_head_width(), cols},
                   {key_matrix + get_key_offset(head), cols, true});
  }
};

void apply_tile_attention(Tape& tape, AttentionTile tile, Tensor q, Tensor k, Tensor v, float scale, Tensor y) {
  const Tape::ArenaPosition before_weights = tape.get_position();
  tile.weights = tape.allocate<float>(tile.head_count * tile.get_score_count()).data();
  const Tape::ArenaPosition after_weights = tape.get_position();
  const float* transposed_q = tile.transpose_queries(tape, q->data);
  for (Index head = 0; head < tile.head_count; ++head) {
    float* weights = tile.weights + head * tile.get_score_count();
    tile.compute_scores(head, k->data, transposed_q, weights);
    simd::get_row_kernels().apply_column_softmax(scale, weights, tile.keys.size(), tile.get_score_stride());
    tile.contract_keys(head, weights, v->data, y->data, false);
  }
  tape.rewind_to(tape.is_recording() ? after_weights : before_weights);
  tape.record_backward(y, [=, &tape] {
    const Tape::ArenaPosition before_scratch = tape.get_position();
    const float* transposed_dy = tile.transpose_queries(tape, y->gradient);
    float* score_gradient = tape.allocate<float>(tile.get_score_count()).data();
    // dV += Pᵀdy and dP = dy Vᵀ. The softmax turns dP into dS, and then dQ += dS K and dK += dSᵀQ.
    for (Index head = 0; head < tile.head_count; ++head) {
      const float* weights = tile.weights + head * tile.get_score_count();
      tile.contract_queries(head, weights, y->gradient, v->get_gradient_accumulator());
      tile.compute_scores(head, v->data, transposed_dy, score_gradient);
      simd::get_row_kernels().backpropagate_column_softmax(scale, weights, score_gradient, tile.keys.size(),
                                                           tile.get_score_stride());
      tile.contract_keys(head, score_gradient, k->data, q->get_gradient_accumulator(), true);
      tile.contract_queries(head, score_gradient, q->data, k->get_gradient_accumulator());
    }
    tape.rewind_to(before_scratch);
  });
}

}  // namespace

Tensor apply_attention(Tape& tape, Tensor q, Tensor k, Tensor v, const AttentionParameters& parameters) {
  constexpr Index max_tile_queries = 64;
  Tensor y = tape.make_output(q->rows, q->cols);
  for (std::size_t segment = 0; segment + 1 < parameters.query_offsets.size(); ++segment) {
    const Range queries{parameters.query_offsets[segment], parameters.query_offsets[segment + 1]};
    const Range keys{parameters.key_offsets[segment], parameters.key_offsets[segment + 1]};
    if (keys.empty()) {
      std::fill(y->row(queries.begin), y->row(queries.end), 0.0F);
      continue;
    }
    for (Index first = queries.begin; first < queries.end; first += max_tile_queries) {
      const Range tile_queries{first, std::min(first + max_tile_queries, queries.end)};
      apply_tile_attention(tape, {tile_queries, keys, parameters.head_count, q->cols}, q, k, v, parameters.scale, y);
    }
  }
  return y;
}

}  // namespace posterium::nn
