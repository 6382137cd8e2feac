// Registers the operators. Each is a thin wrapper over `passant::_run`, which calls Rust and which
// torch.compile treats as one opaque node. `passant::_gradients` computes the gradients by running
// the same Rust code again with autograd enabled.
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros_like.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

using at::Tensor;
using at::TensorList;
using Tensors = std::vector<Tensor>;
using Scalars = at::ArrayRef<double>;
using OptionalTensor = const std::optional<Tensor> &;

extern "C" {
struct OperatorCall {
  const char *op;
  const Tensor *inputs[3];
  double scalars[2];
  size_t scalar_count;
  void *context;
  void (*push_output)(void *context, const Tensor *output);
  void (*set_error)(void *context, const char *message, size_t length);
};
void passant_run_operator(const OperatorCall *call);

bool passant_operators_are_registered() noexcept {
  return c10::Dispatcher::singleton().findSchema({"passant::strip_pool", ""}).has_value();
}
}

namespace {
// Compiled graphs rely on the strides that the meta kernel returned.
at::MemoryFormat get_memory_format(const std::string &op) {
  return op == "atrous_conv2d" ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::Contiguous;
}

Tensors run_in_rust(std::string op, TensorList inputs, Scalars scalars) {
  TORCH_CHECK(inputs.size() <= 3 && scalars.size() <= 2,
              "passant::_run takes at most 3 inputs and 2 scalars");
  const c10::impl::ExcludeDispatchKeyGuard autocast_guard(c10::autocast_dispatch_keyset);
  struct Result {
    Tensors outputs;
    std::string error;
  } result;
  OperatorCall call{op.c_str(), {}, {}, scalars.size(), &result,
                    [](void *context, const Tensor *output) {
                      static_cast<Result *>(context)->outputs.push_back(*output);
                    },
                    [](void *context, const char *message, size_t length) {
                      static_cast<Result *>(context)->error.assign(message, length);
                    }};
  std::transform(inputs.begin(), inputs.end(), call.inputs, [](const Tensor &input) { return &input; });
  std::copy(scalars.begin(), scalars.end(), call.scalars);
  passant_run_operator(&call);
  TORCH_CHECK(result.error.empty(), "passant::", op, ": ", result.error);
  for (Tensor &output : result.outputs) {
    output = output.contiguous(get_memory_format(op));
  }
  return result.outputs;
}

Tensors run_meta(std::string op, TensorList inputs, Scalars) {
  const Tensor &first_input = inputs.at(0);
  const int64_t rank = op == "gi_star" ? 2 : op == "bipartite_merge" ? 3 : 4;
  TORCH_CHECK(first_input.dim() == rank, "passant::", op, ": the first argument must have ", rank,
              " dimensions, got ", first_input.dim());
  const auto sizes = first_input.sym_sizes();
  const auto create_empty = [&](c10::SymIntArrayRef sizes, at::ScalarType dtype) {
    return at::empty_symint(sizes, first_input.options().dtype(dtype), get_memory_format(op));
  };
  const auto input_dtype = first_input.scalar_type();
  if (op == "strip_pool") {
    return {create_empty({sizes[0], sizes[1], sizes[2], 1}, input_dtype),
            create_empty({sizes[0], sizes[1], 1, sizes[3]}, input_dtype)};
  } else if (op == "atrous_conv2d") {
    return {create_empty({sizes[0], inputs.at(1).sym_size(0), sizes[2], sizes[3]}, input_dtype)};
  } else if (op == "gi_star") {
    return {create_empty(sizes, input_dtype == at::kDouble ? input_dtype : at::kFloat)};
  }
  return {create_empty(sizes, input_dtype), create_empty({sizes[0], sizes[1]}, at::kLong)};
}

// Returns one gradient for each input, given one of `grad_outputs` for each output.
Tensors compute_gradients(std::string op, TensorList inputs, Scalars scalars,
                          TensorList grad_outputs) {
  auto keys = c10::impl::tls_local_dispatch_key_set();
  keys.excluded_ = keys.excluded_ - c10::autograd_dispatch_keyset_with_ADInplaceOrView;
  keys.included_ = keys.included_.add(c10::DispatchKey::ADInplaceOrView);
  const c10::impl::ForceDispatchKeyGuard autograd_guard(keys);
  const at::AutoGradMode grad_mode(true);
  Tensors leaves, differentiable_inputs, outputs, selected_grad_outputs, input_gradients;
  for (const Tensor &input : inputs) {
    leaves.push_back(input.detach());
    if (input.is_floating_point()) {
      differentiable_inputs.push_back(leaves.back().requires_grad_());
    }
  }
  const Tensors results = run_in_rust(op, leaves, scalars);
  for (size_t i = 0; i < results.size(); i++) {
    if (results[i].requires_grad()) {
      outputs.push_back(results[i]);
      selected_grad_outputs.push_back(grad_outputs.at(i).detach());
    }
  }
  const Tensors computed_gradients =
      torch::autograd::grad(outputs, differentiable_inputs, selected_grad_outputs, false, false, true);
  auto next = computed_gradients.begin();
  for (const Tensor &input : inputs) {
    const Tensor gradient = input.is_floating_point() ? *next++ : Tensor();
    input_gradients.push_back(at::zeros_like(input, {}, at::MemoryFormat::Contiguous));
    if (gradient.defined()) {
      input_gradients.back().copy_(gradient);
    }
  }
  return input_gradients;
}

Tensors compute_gradients_meta(std::string, TensorList inputs, Scalars, TensorList) {
  Tensors input_gradients;
  for (const Tensor &input : inputs) {
    input_gradients.push_back(at::empty_symint(input.sym_sizes(), input.options()));
  }
  return input_gradients;
}

template <class Signature> auto find_operator(const char *name) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name, "").typed<Signature>();
}

Tensors dispatch_operator(std::string op, Tensors inputs, OptionalTensor optional_input,
                          Scalars scalars) {
  static const auto handle = find_operator<decltype(run_in_rust)>("passant::_run");
  if (optional_input && optional_input->defined()) {
    inputs.push_back(*optional_input);
  }
  return handle.call(op, inputs, scalars);
}

struct OperatorFunction : torch::autograd::Function<OperatorFunction> {
  static Tensors forward(torch::autograd::AutogradContext *context, TensorList inputs, std::string op,
                         std::vector<double> scalars) {
    context->save_for_backward(inputs.vec());
    context->saved_data["op"] = op;
    context->saved_data["scalars"] = scalars;
    const at::AutoDispatchBelowADInplaceOrView dispatch_guard;
    return dispatch_operator(op, inputs.vec(), {}, scalars);
  }

  static Tensors backward(torch::autograd::AutogradContext *context, Tensors grad_outputs) {
    static const auto handle = find_operator<decltype(compute_gradients)>("passant::_gradients");
    auto &saved = context->saved_data;
    Tensors input_gradients = handle.call(saved["op"].toStringRef(), context->get_saved_variables(),
                                          saved["scalars"].toDoubleVector(), grad_outputs);
    // The `op` and `scalars` arguments have no gradient.
    input_gradients.resize(input_gradients.size() + 2);
    return input_gradients;
  }
};
} // namespace

TORCH_LIBRARY(passant, library) {
  library.def("_run(str op, Tensor[] inputs, float[] numbers) -> Tensor[]");
  library.def("_gradients(str op, Tensor[] inputs, float[] numbers, Tensor[] cotangents) -> Tensor[]");
  library.def("strip_pool(Tensor features) -> (Tensor, Tensor)", [](const Tensor &features) {
    const Tensors strips = dispatch_operator("strip_pool", {features}, {}, {});
    return std::tuple(strips[0], strips[1]);
  });
  library.def("atrous_conv2d(Tensor input, Tensor weight, Tensor? bias=None, int dilation=1) -> Tensor",
              [](const Tensor &input, const Tensor &weight, OptionalTensor bias, int64_t dilation) {
                return dispatch_operator("atrous_conv2d", {input, weight}, bias, {double(dilation)})[0];
              });
  library.def("gi_star(Tensor values, Tensor weights, Tensor? live=None) -> Tensor",
              [](const Tensor &values, const Tensor &weights, OptionalTensor live) {
                return dispatch_operator("gi_star", {values, weights}, live, {})[0];
              });
  library.def("bipartite_merge(Tensor tokens, Tensor scores, float threshold=1.0, float eta=0.3, "
              "Tensor? live=None) -> (Tensor, Tensor)",
              [](const Tensor &tokens, const Tensor &scores, double threshold, double eta,
                 OptionalTensor live) {
                const Tensors merged =
                    dispatch_operator("bipartite_merge", {tokens, scores}, live, {threshold, eta});
                return std::tuple(merged[0], merged[1]);
              });
}

TORCH_LIBRARY_IMPL(passant, CompositeExplicitAutograd, library) {
  library.impl("_run", run_in_rust);
  library.impl("_gradients", compute_gradients);
}

TORCH_LIBRARY_IMPL(passant, Meta, library) {
  library.impl("_run", run_meta);
  library.impl("_gradients", compute_gradients_meta);
}

TORCH_LIBRARY_IMPL(passant, Autograd, library) {
  library.impl("_run", [](std::string op, TensorList inputs, Scalars scalars) {
    return OperatorFunction::apply(inputs, op, scalars.vec());
  });
  // Makes double backward an error instead of a silent zero gradient.
  library.impl("_gradients", torch::autograd::autogradNotImplementedFallback());
}
