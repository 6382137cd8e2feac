// libtorch's tracer, which tch binds only in part. No exception may cross into Rust.
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/frontend/tracer.h>
#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/passes/dead_code_elimination.h>

#include <bit>
#include <sstream>

namespace jit = torch::jit;

extern "C" {
// Filled in by Rust. `forward` returns a tensor for us to delete, or null.
struct TraceRequest {
  void *context;
  const at::Tensor *example;
  size_t tensor_count;
  const char *const *names;
  const at::Tensor *const *tensors;
  const char *metadata;
  at::Tensor *(*forward)(void *context, const at::Tensor *input);
  void (*store_tensor)(void *context, size_t id, const at::Tensor *tensor);
  // Buffer 0 is the TorchScript file, 1 the graph as JSON, and 2 an error.
  void (*store_bytes)(void *context, int buffer_index, const char *bytes, size_t length);
};
}

namespace {
template <class Items, class Write> void write_array(std::ostream &out, Items &&items, Write write) {
  const char *separator = "";
  out << '[';
  for (auto item : items) {
    out << std::exchange(separator, ",");
    write(item);
  }
  out << ']';
}

void write_value(std::ostream &out, jit::Value *value, const jit::Module &module, TraceRequest &request) {
  jit::Node *node = value->node();
  auto constant = node->kind() == c10::prim::GetAttr ? module.attr(node->s(c10::attr::name))
                                                     : jit::toIValue(value).value_or(c10::IValue());
  out << "{\"id\":" << value->unique();
  auto type = value->type()->cast<c10::TensorType>();
  if (constant.isTensor()) {
    request.store_tensor(request.context, value->unique(), &constant.toTensor());
    type = c10::TensorType::create(constant.toTensor());
  } else if (constant.isDouble()) {
    out << ",\"float_bits\":" << std::bit_cast<uint64_t>(constant.toDouble());
  } else if (constant.isInt() || constant.isBool()) {
    out << ",\"int\":" << constant.toScalar().toLong();
  }
  if (type && type->isComplete()) {
    out << ",\"kind\":\"" << *type->scalarType() << "\",\"sizes\":";
    write_array(out, *type->sizes().concrete_sizes(), [&](int64_t size) { out << size; });
  }
  out << '}';
}

void trace(TraceRequest &request) {
  jit::Module module("Passant");
  module.register_attribute("training", c10::BoolType::get(), false);
  for (size_t i = 0; i < request.tensor_count; i++) {
    module.register_parameter(request.names[i], *request.tensors[i], !request.tensors[i]->requires_grad());
  }
  const auto forward = [&](jit::Stack inputs) -> jit::Stack {
    const std::unique_ptr<at::Tensor> output(request.forward(request.context, &inputs[0].toTensor()));
    TORCH_CHECK(output, "the model failed");
    return {*output};
  };
  const auto get_empty_name = [](const at::Tensor &) { return ""; };
  const auto graph = jit::tracer::trace({*request.example}, forward, get_empty_name, true, true, &module).first->graph;
  jit::EliminateDeadCode(graph);
  graph->inputs()[1]->setDebugName("images");

  std::ostringstream json;
  json << "{\"input\":";
  write_value(json, graph->inputs()[1], module, request);
  json << ",\"output\":" << graph->outputs()[0]->unique() << ",\"nodes\":";
  write_array(json, graph->nodes(), [&](jit::Node *node) {
    json << "{\"op\":\"" << node->kind().toUnqualString() << "\",\"inputs\":";
    write_array(json, node->inputs(), [&](jit::Value *value) { json << value->unique(); });
    json << ",\"outputs\":";
    write_array(json, node->outputs(), [&](jit::Value *value) { write_value(json, value, module, request); });
    json << '}';
  });
  json << '}';
  request.store_bytes(request.context, 1, json.view().data(), json.view().size());

  const c10::QualifiedName name(*module.type()->name(), "forward");
  module.type()->addMethod(module._ivalue()->compilation_unit()->create_function(name, graph));
  std::ostringstream file;
  module.save(file, {{"passant.json", request.metadata}});
  request.store_bytes(request.context, 0, file.view().data(), file.view().size());
}
} // namespace

extern "C" void passant_trace(TraceRequest *request) noexcept {
  try {
    trace(*request);
  } catch (const std::exception &error) {
    request->store_bytes(request->context, 2, error.what(), std::strlen(error.what()));
  }
}
