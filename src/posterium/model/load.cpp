#include "posterium/bnn/model.hpp"
#include "posterium/gp/model.hpp"
#include "posterium/model/model.hpp"
#include "posterium/nngp/model.hpp"
#include "posterium/np/model.hpp"

namespace posterium::model {
namespace {

Family parse_family(const std::string& description) {
  const io::Json json = io::Json::parse(description, nullptr, /*allow_exceptions=*/false);
  const auto entry = json.find("model");
  if (entry == json.end() || !entry->is_string())
    throw_input_error("the model's description is malformed (it names no model family); fit it again");
  const std::string name = *entry;
  if (name == "checkpoint") throw_input_error("the file is a checkpoint, not a model; finish its run with --resume");
  if (!std::ranges::contains(family_names.names, name))
    throw_input_error("this version does not support the model family {}; upgrade Posterium", quote_text(name));
  return family_names.parse(name);
}

}  // namespace

std::unique_ptr<Model> load_model(parallel::Context& context, const io::ModelFile& file) {
  switch (parse_family(file.description)) {
    case Family::gp: return make_model(context, gp::Model::load(context, file));
    case Family::nngp: return make_model(context, nngp::Model::load(context, file));
    case Family::bnn: return make_model(context, bnn::Model::load(context, file));
    case Family::np: return make_model(context, np::Model::load(context, file));
  }
  std::unreachable();
}

std::unique_ptr<Model> load_model(parallel::Context& context, const std::string& path) {
  const auto phase = context.phases.enter_phase("load");
  return load_model(context, io::ModelFile::read(context.comm, path));
}

}  // namespace posterium::model
