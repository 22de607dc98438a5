#pragma once

#include "posterium/core/text.hpp"
#include "posterium/io/model_file.hpp"

namespace posterium::stats {

/// `row` and `column` standardize each row or column to mean 0 and mean square 1; a constant one becomes zeros.
/// `automatic` means `row` for images and `column` for tables.
enum class NormalizationKind { automatic, row, column, none };
inline constexpr EnumNames<NormalizationKind, 4> normalization_kind_names{"choice for --normalize",
                                                                          {"auto", "row", "column", "none"}};

/// Maps column j to (x − center[j]) · gain[j] or, if `is_per_row`, standardizes each row independently.
struct Normalization {
  bool is_per_row = false;
  Vector center{};  ///< Empty unless the normalization is by column.
  Vector gain{};    ///< 1 / standard deviation, or 0 for a constant column.

  /// Fits the rows `x` of all ranks. It treats `automatic` as `column`, so callers resolve it for images. Collective.
  static Normalization fit(const parallel::Communicator& comm, NormalizationKind kind, View x);
  /// Fits one center and gain for each image channel. Column j of `x` has channel j mod `channel_count`. Collective.
  static Normalization fit_per_channel(const parallel::Communicator& comm, Index channel_count, View x);

  /// Normalizes `x` in place, on all threads.
  void apply(MutableView x) const;
  /// The inverse of `apply` for one `value` in column `column`.
  double denormalize_value(Index column, double value) const { return center[column] + value / gain[column]; }
};

void to_json(io::Json& json, const Normalization& normalization);
void from_json(const io::Json& json, Normalization& normalization);

}  // namespace posterium::stats
