#include "posterium/report/page.hpp"

#include <nlohmann/json.hpp>

#include "posterium/io/output_file.hpp"

namespace posterium::report {
namespace {

constexpr std::string_view style_sheet = R"(
body { font: 15px/1.45 system-ui, sans-serif; color: #1d2433; max-width: 1245px; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.6em } h2 { font-size: 1.15em; margin-top: 1.8em; border-bottom: 1px solid #d5dae3 }
figure { display: inline-block; vertical-align: top; width: 400px; max-width: 100%; margin: 0 8px 14px 0 }
figure.small { width: 92px } figure img { width: 100%; image-rendering: pixelated }
figcaption { font-size: 13px; color: #566074; overflow-wrap: anywhere }
svg { width: 100%; font-size: 11px } svg text { fill: #1d2433 }
table { border-collapse: collapse; display: block; overflow-x: auto; font-size: 13px; margin-bottom: 1em }
th, td { padding: 3px 10px; text-align: right; border-bottom: 1px solid #e6e9ef; white-space: nowrap }
dl { display: flex; flex-wrap: wrap; gap: 8px 28px } dt { font-size: 12px; color: #566074 } dd { margin: 0; overflow-wrap: anywhere }
)";

}  // namespace

std::string escape_html(std::string_view text) {
  std::string escaped;
  for (const char c : io::to_stored_text(std::string(text))) {
    if (std::string_view("<>&\"'").contains(c))
      escaped += fmt::format("&#{};", static_cast<int>(c));
    else
      escaped += c;
  }
  return escaped;
}

Page::Page(const std::string& title)
    : html_(fmt::format("<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\"><meta name=\"viewport\" "
                        "content=\"width=device-width\">\n"
                        "<title>{0}</title><style>{1}</style>\n<h1>{0}</h1>\n",
                        escape_html(title), style_sheet)) {}

void Page::add_heading(const std::string& text) { html_ += "<h2>" + escape_html(text) + "</h2>\n"; }

void Page::add_table(const std::vector<std::vector<std::string>>& rows) {
  html_ += "<table>\n";
  for (const std::vector<std::string>& row : rows) {
    html_ += "<tr>";
    for (const std::string& cell : row)
      html_ += fmt::format("<{0}>{1}</{0}>", &row == rows.data() ? "th" : "td", escape_html(cell));
    html_ += "</tr>\n";
  }
  html_ += "</table>\n";
}

void Page::add_properties(const io::Json& object) {
  html_ += "<dl>\n";
  for (const auto& [key, value] : object.items()) {
    if (value.is_object() || value.is_null() || (value.is_array() && (value.empty() || value[0].is_object()))) continue;
    html_ += fmt::format("<div><dt>{}</dt><dd>{}</dd></div>\n", escape_html(key), escape_html(io::format_value(value)));
  }
  html_ += "</dl>\n";
}

void Page::add_figure(const std::string& markup, const std::string& caption, bool is_thumbnail) {
  html_ += fmt::format("<figure{}>{}<figcaption>{}</figcaption></figure>\n", is_thumbnail ? " class=\"small\"" : "",
                       markup, escape_html(caption));
}

void Page::write(const parallel::Communicator& comm, const std::string& path) const {
  io::OutputFile file(comm, path);
  file.append(comm.is_root() ? html_ + "</html>\n" : "");
  file.commit();
}

}  // namespace posterium::report
