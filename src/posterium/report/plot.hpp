#pragma once

#include <string>

#include "posterium/core/matrix.hpp"

namespace posterium::report {

struct Axis {
  std::string name;
  double min = 0;
  double max = 1;
  bool is_log = false;
  /// If not empty, these replace numeric tick labels: category k covers [k, k + 1).
  std::vector<std::string> categories{};

  /// An axis that encloses the finite `values`, with a margin.
  static Axis make_enclosing(std::string name, std::span<const double> values, bool is_log = false);
  static Axis make_categorical(std::string name, std::vector<std::string> categories);
  /// Maps [`min`, `max`] to [0, 1], and clamps the result.
  double normalize(double value) const;
  /// The inverse of `normalize`, for a linear axis.
  double denormalize(double fraction) const { return min + fraction * (max - min); }
};

/// An SVG chart. `color` is a palette index or `gray`, and a series with a `name` gets a legend entry.
class Plot {
 public:
  static constexpr int gray = -1;

  Plot(Axis x_axis, Axis y_axis);

  Plot& add_line(std::span<const double> x, std::span<const double> y, int color = 0, const std::string& name = "");
  Plot& add_points(std::span<const double> x, std::span<const double> y, int color = 0, const std::string& name = "");
  Plot& add_band(std::span<const double> x, std::span<const double> lower, std::span<const double> upper);
  Plot& add_rectangle(double x0, double x1, double y0, double y1, int color = 0, const std::string& name = "");
  /// Covers the axes with a cell for each entry (i, j) of `values`: i runs along x and j along y. Cells that are not
  /// finite stay empty. If `is_annotated`, each cell shows its value; otherwise a color bar is labeled `name`.
  Plot& add_heatmap(View values, const std::string& name, bool is_annotated = false);

  std::string to_svg() const;

 private:
  double to_pixel_x(double x) const;
  double to_pixel_y(double y) const;
  std::string format_path(std::span<const double> x, std::span<const double> y) const;
  void add_legend_entry(int color, const std::string& name);
  std::string render_axes() const;

  Axis x_axis_;
  Axis y_axis_;
  double area_left_ = 46;
  std::string marks_;
  std::string color_bar_;
  std::vector<std::pair<int, std::string>> legend_entries_;
};

/// An HTML img element. `shape` is (height, width, channels), and `pixels` is in row-major order. Intensities are
/// scaled to the full range.
std::string make_image_element(std::span<const double> pixels, const std::vector<Index>& shape);

}  // namespace posterium::report
