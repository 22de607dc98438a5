#include "posterium/report/plot.hpp"

#include <fmt/format.h>

#include <array>
#include <cmath>

#include "posterium/core/text.hpp"
#include "posterium/report/page.hpp"

namespace posterium::report {
namespace {

// The plot area in pixels. Its left edge depends on the width of the y tick labels.
constexpr double area_right = 390;
constexpr double area_top = 26;
constexpr double area_bottom = 276;

/// The Okabe–Ito palette, which is distinguishable with color vision deficiency.
const char* get_palette_color(int color) {
  constexpr std::array palette{"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#f0e442", "#333333"};
  return color == Plot::gray ? "#9aa3b2" : palette[color % palette.size()];
}

/// A sequential color map, from light at `fraction` = 0 to dark at 1.
std::string get_heatmap_color(double fraction) {
  return fmt::format("hsl({:.0f},70%,{:.0f}%)", 170 + 55 * fraction, 92 - 68 * fraction);
}

std::string render_text(double x, double y, const char* anchor, const std::string& text) {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor, escape_html(text));
}

std::string truncate_label(const std::string& text) {
  if (text.size() <= 20) return text;
  return text.substr(0, find_character_start(text, 9)) + "…" + text.substr(find_character_start(text, text.size() - 9));
}

/// `value` with at least `min_digits` significant digits, and enough to distinguish it from `value + resolution`.
std::string format_label(double value, double resolution, int min_digits) {
  const double digits = std::ceil(std::log10(std::abs(value) / resolution)) + 1;
  return fmt::format("{:.{}g}", value + 0.0,
                     digits > min_digits ? static_cast<int>(std::min(digits, 17.0)) : min_digits);
}

/// The value and the label of each tick.
std::vector<std::pair<double, std::string>> list_ticks(const Axis& axis) {
  std::vector<std::pair<double, std::string>> ticks;
  const auto category_count = std::ssize(axis.categories);
  for (Index k = 0; k < category_count; k += ceil_div(category_count, 26))
    ticks.emplace_back(static_cast<double>(k) + 0.5, truncate_label(axis.categories[k]));
  if (category_count > 0) return ticks;
  if (axis.is_log) {
    const double stride = std::ceil(std::log2(axis.max / axis.min) / 7);
    const double first_exponent = std::ceil(std::log2(axis.min));
    for (int k = 0; first_exponent + k * stride <= std::log2(axis.max); ++k) {
      const double value = std::exp2(first_exponent + k * stride);
      ticks.emplace_back(value, fmt::format("{:.5g}", value));
    }
    return ticks;
  }
  const double min_step = (axis.max - axis.min) / 5;
  const double power_of_ten = std::pow(10, std::floor(std::log10(min_step)));
  const double step = power_of_ten * (min_step > 5 * power_of_ten   ? 10
                                      : min_step > 2 * power_of_ten ? 5
                                      : min_step > power_of_ten     ? 2
                                                                    : 1);
  const double first_multiple = std::ceil(axis.min / step);
  for (int k = 0; k < 12 && (first_multiple + k) * step <= axis.max; ++k) {
    const double value = (first_multiple + k) * step;
    ticks.emplace_back(value, format_label(value, step, 7));
  }
  return ticks;
}

}  // namespace

Axis Axis::make_enclosing(std::string name, std::span<const double> values, bool is_log) {
  Axis axis{std::move(name), INFINITY, -INFINITY, is_log};
  for (const double value : values) {
    if (std::isfinite(value) && (!is_log || value > 0))
      std::tie(axis.min, axis.max) = std::pair(std::min(axis.min, value), std::max(axis.max, value));
  }
  if (axis.min > axis.max) axis.min = axis.max = 1;
  const double margin = axis.max > axis.min ? 0.04 * (axis.max - axis.min) : std::max(1.0, 1e-3 * std::abs(axis.max));
  std::tie(axis.min, axis.max) =
      is_log ? std::pair(axis.min / 1.5, axis.max * 1.5) : std::pair(axis.min - margin, axis.max + margin);
  return axis;
}

Axis Axis::make_categorical(std::string name, std::vector<std::string> categories) {
  const auto category_count = static_cast<double>(categories.size());
  return {std::move(name), 0, category_count, false, std::move(categories)};
}

double Axis::normalize(double value) const {
  return std::clamp(is_log ? std::log(value / min) / std::log(max / min) : (value - min) / (max - min), 0.0, 1.0);
}

Plot::Plot(Axis x_axis, Axis y_axis) : x_axis_(std::move(x_axis)), y_axis_(std::move(y_axis)) {
  for (const auto& [value, label] : list_ticks(y_axis_))
    area_left_ = std::max(area_left_, 24 + 6.2 * static_cast<double>(label.size()));
}

double Plot::to_pixel_x(double x) const { return std::lerp(area_left_, area_right, x_axis_.normalize(x)); }

double Plot::to_pixel_y(double y) const { return std::lerp(area_bottom, area_top, y_axis_.normalize(y)); }

std::string Plot::format_path(std::span<const double> x, std::span<const double> y) const {
  std::string path;
  for (std::size_t i = 0; i < x.size(); ++i) {
    if (std::isfinite(x[i] + y[i])) path += fmt::format("{:.1f},{:.1f} ", to_pixel_x(x[i]), to_pixel_y(y[i]));
  }
  return path;
}

void Plot::add_legend_entry(int color, const std::string& name) {
  if (!name.empty() && !std::ranges::contains(legend_entries_, std::pair(color, name)))
    legend_entries_.emplace_back(color, name);
}

Plot& Plot::add_line(std::span<const double> x, std::span<const double> y, int color, const std::string& name) {
  marks_ += fmt::format(R"(<polyline points="{}" fill="none" stroke="{}" stroke-width="1.6"{}/>)", format_path(x, y),
                        get_palette_color(color), color == gray ? R"( stroke-dasharray="4 3")" : "");
  add_legend_entry(color, name);
  return *this;
}

Plot& Plot::add_points(std::span<const double> x, std::span<const double> y, int color, const std::string& name) {
  const bool is_dense = x.size() > 100;
  marks_ += fmt::format(R"(<g fill="{}" opacity="{}">)", get_palette_color(color), is_dense ? 0.6 : 1);
  for (std::size_t i = 0; i < x.size(); ++i) {
    if (std::isfinite(x[i] + y[i]))
      marks_ += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="{}"/>)", to_pixel_x(x[i]), to_pixel_y(y[i]),
                            is_dense ? 1.7 : 2.8);
  }
  marks_ += "</g>";
  add_legend_entry(color, name);
  return *this;
}

Plot& Plot::add_band(std::span<const double> x, std::span<const double> lower, std::span<const double> upper) {
  marks_ += fmt::format(R"(<polygon points="{}{}" fill="{}" opacity="0.2"/>)", format_path(x, lower),
                        format_path(Vector(x.rbegin(), x.rend()), Vector(upper.rbegin(), upper.rend())),
                        get_palette_color(0));
  return *this;
}

Plot& Plot::add_rectangle(double x0, double x1, double y0, double y1, int color, const std::string& name) {
  marks_ += fmt::format(R"(<path d="M{:.1f} {:.1f}H{:.1f}V{:.1f}H{:.1f}z" fill="{}"/>)", to_pixel_x(x0), to_pixel_y(y0),
                        to_pixel_x(x1), to_pixel_y(y1), to_pixel_x(x0), get_palette_color(color));
  add_legend_entry(color, name);
  return *this;
}

Plot& Plot::add_heatmap(View values, const std::string& name, bool is_annotated) {
  const Matrix contiguous(values);
  Axis color_axis = Axis::make_enclosing(name, contiguous.flat());
  // Removes the axis margin of 4% at each end.
  std::tie(color_axis.min, color_axis.max) =
      std::pair(color_axis.denormalize(0.04 / 1.08), color_axis.denormalize(1.04 / 1.08));
  const double width = (area_right - area_left_) / static_cast<double>(values.rows());
  const double height = (area_bottom - area_top) / static_cast<double>(values.cols());
  marks_ += R"(<g shape-rendering="crispEdges">)";
  for (Index j = 0; j < values.cols(); ++j) {
    for (Index i = 0; i < values.rows(); ++i) {
      if (!std::isfinite(values(i, j))) continue;
      const double x = area_left_ + width * static_cast<double>(i);
      const double y = area_bottom - height * static_cast<double>(j + 1);
      marks_ +=
          fmt::format(R"(<path d="M{:.1f} {:.1f}h{:.1f}v{:.1f}H{:.1f}z" fill="{}"/>)", x, y, width + 0.1, height + 0.1,
                      x, get_heatmap_color(color_axis.normalize(values(i, j)) * (is_annotated ? 0.5 : 1)));
      if (is_annotated)
        marks_ += render_text(x + width / 2, y + height / 2 + 4, "middle", fmt::format("{:.6g}", values(i, j)));
    }
  }
  marks_ += "</g>";
  if (is_annotated) return *this;
  for (int k = 0; k < 10; ++k)
    color_bar_ += fmt::format(R"(<path d="M{} 8h8v10h-8z" fill="{}"/>)", 250 + 8 * k, get_heatmap_color(k / 9.0));
  const double resolution = color_axis.max - color_axis.min;
  const double min_value = std::abs(color_axis.min) < 1e-12 * color_axis.max ? 0 : color_axis.min;
  color_bar_ += render_text(246, 17, "end", name + "  " + format_label(min_value, resolution, 4)) +
                render_text(334, 17, "start", format_label(color_axis.max, resolution, 4));
  return *this;
}

std::string Plot::render_axes() const {
  std::string markup;
  const auto render_grid_line = [](double x0, double y0, double x1, double y1) {
    return fmt::format(R"(<path d="M{:.1f} {:.1f}L{:.1f} {:.1f}" stroke="#e6e9ef"/>)", x0, y0, x1, y1);
  };
  double label_end = 0;
  for (const auto& [x, label] : list_ticks(x_axis_)) {
    markup += render_grid_line(to_pixel_x(x), area_top, to_pixel_x(x), area_bottom);
    // Numbers with a large offset are too long to label every tick.
    const double half_width = 3.1 * static_cast<double>(label.size());
    if (x_axis_.categories.empty() && to_pixel_x(x) - half_width < label_end) continue;
    markup += render_text(to_pixel_x(x), area_bottom + 14, "middle", label);
    label_end = to_pixel_x(x) + half_width;
  }
  for (const auto& [y, label] : list_ticks(y_axis_))
    markup += render_grid_line(area_left_, to_pixel_y(y), area_right, to_pixel_y(y)) +
              render_text(area_left_ - 5, to_pixel_y(y) + 4, "end", label);
  return markup + render_text((area_left_ + area_right) / 2, area_bottom + 30, "middle", x_axis_.name) +
         "<g transform=\"rotate(-90)\">" + render_text(-(area_top + area_bottom) / 2, 11, "middle", y_axis_.name) +
         "</g>";
}

std::string Plot::to_svg() const {
  std::string legend;
  double x = area_left_;
  double y = area_bottom + 46;
  for (const auto& [color, name] : legend_entries_) {
    const double entry_width = 24 + 6.2 * static_cast<double>(name.size());
    if (x + entry_width > area_right + 10) std::tie(x, y) = std::pair(area_left_, y + 14);
    legend += fmt::format(R"(<path d="M{:.0f} {:.0f}h9v-9h-9z" fill="{}"/>)", x, y, get_palette_color(color)) +
              render_text(x + 12, y, "start", name);
    x += entry_width;
  }
  return fmt::format(R"(<svg viewBox="0 0 400 {:.0f}" role="img">{}{}{}{}</svg>)",
                     legend_entries_.empty() ? area_bottom + 38 : y + 6, render_axes(), marks_, color_bar_, legend);
}

}  // namespace posterium::report
