// The libtorch functions that tch does not bind. Exceptions must not propagate into Rust, so each
// function reports failure through its return value.

#include <ATen/TracerMode.h>
#include <ATen/Version.h>
#include <ATen/autocast_mode.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/version.h>

namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// Appends the gradient of each input to `gradient_list`. Returns false on failure.
using BackwardFn = bool (*)(void *closure, const at::Tensor *gradient,
                            variable_list *gradient_list);
using DropFn = void (*)(void *closure);

// Owns a Rust closure for the lifetime of its autograd node.
struct Closure : torch::CustomClassHolder {
  void *data;
  BackwardFn call_backward;
  DropFn drop_closure;
  Closure(void *data, BackwardFn call_backward, DropFn drop_closure)
      : data(data), call_backward(call_backward), drop_closure(drop_closure) {}
  ~Closure() override { drop_closure(data); }
};

struct ForwardResult {
  const at::Tensor *output;
  c10::intrusive_ptr<Closure> closure;
};

struct PassantKernel : torch::autograd::Function<PassantKernel> {
  static at::Tensor forward(AutogradContext *context, const ForwardResult *result, at::TensorList) {
    context->saved_data["closure"] = c10::IValue::make_capsule(result->closure);
    return *result->output;
  }

  static variable_list backward(AutogradContext *context, variable_list gradients) {
    TORCH_CHECK(!c10::GradMode::is_enabled(), "Passant's kernels do not support double backward");
    const auto capsule = context->saved_data["closure"].toCapsule();
    const auto *closure = static_cast<const Closure *>(capsule.get());
    variable_list gradient_list(1);
    TORCH_CHECK(closure->call_backward(closure->data, &gradients[0], &gradient_list),
                "the backward kernel panicked");
    return gradient_list;
  }
};

} // namespace

extern "C" {

const char *passant_get_torch_version() noexcept { return TORCH_VERSION; }

// Returns null on failure.
const char *passant_get_cpu_capability() noexcept {
  try {
    static const std::string capability = at::get_cpu_capability();
    return capability.c_str();
  } catch (...) {
    return nullptr;
  }
}

// Enables or disables this thread's bfloat16 autocast. Returns the previous state, or -1 on
// failure.
int passant_swap_autocast(bool is_cuda, bool enabled) noexcept {
  try {
    const auto device = is_cuda ? at::kCUDA : at::kCPU;
    const bool previous_state = at::autocast::is_autocast_enabled(device);
    at::autocast::set_autocast_dtype(device, at::kBFloat16);
    at::autocast::set_autocast_enabled(device, enabled);
    // The cache holds casts of the weights, which the next optimiser step makes stale.
    at::autocast::clear_cache();
    return previous_state;
  } catch (...) {
    return -1;
  }
}

// Whether a kernel may read the tensor's storage directly: autograd, tracing and autocast would not
// intercept an op on it.
bool passant_is_kernel_compatible(const at::Tensor *tensor) noexcept {
  try {
    static const c10::DispatchKeySet allowed_keys{
        c10::DispatchKey::CPU, c10::DispatchKey::AutogradCPU, c10::DispatchKey::ADInplaceOrView,
        c10::DispatchKey::AutocastCPU};
    return tensor->defined() && allowed_keys.isSupersetOf(tensor->key_set()) &&
           tensor->scalar_type() == at::kFloat && tensor->numel() > 0 &&
           !(c10::GradMode::is_enabled() && tensor->requires_grad()) &&
           !at::tracer::impl::is_dispatch_enabled() && !at::autocast::is_autocast_enabled(at::kCPU);
  } catch (...) {
    return false;
  }
}

// Records `output` as the result of `inputs` in the autograd graph. Takes ownership of `closure`.
bool passant_record_autograd_node(const at::Tensor *output, const at::Tensor *const *inputs,
                                  size_t input_count, void *closure, BackwardFn call_backward,
                                  DropFn drop_closure) noexcept {
  try {
    const ForwardResult result{output,
                               c10::make_intrusive<Closure>(closure, call_backward, drop_closure)};
    variable_list input_list;
    for (size_t i = 0; i < input_count; i++) input_list.push_back(*inputs[i]);
    return PassantKernel::apply(&result, at::TensorList(input_list)).is_same(*output);
  } catch (...) {
    return false;
  }
}

// `gradient` is null for an input that does not require one.
void passant_append_gradient(variable_list *gradient_list, const at::Tensor *gradient) noexcept {
  gradient_list->push_back(gradient ? *gradient : at::Tensor());
}

// Returns the tensor's in-place modification count, or 0 if it has no version counter.
int64_t passant_get_tensor_version(const at::Tensor *tensor) noexcept {
  try {
    return tensor->_version();
  } catch (...) {
    return 0;
  }
}
}
