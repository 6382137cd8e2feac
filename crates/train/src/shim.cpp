// libtorch's fused optimisers and c10d, which tch does not bind. Each function returns null, or an
// error message that is valid until this thread's next call.
#define USE_C10D_GLOO
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/_fused_sgd.h>
#include <ATen/ops/scalar_tensor.h>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

using Group = c10::intrusive_ptr<c10d::Backend>;

template <class Function> static const char *catch_exceptions(Function function) noexcept {
  thread_local std::string message;
  try {
    function();
    return nullptr;
  } catch (const c10::Error &error) {
    message = error.what_without_backtrace();
  } catch (const std::exception &error) {
    message = error.what();
  }
  return message.c_str();
}

struct FusedStep {
  double number, rate, momentum, beta2, weight_decay, epsilon;
};

extern "C" {
// The tensors are `count` weights, then their gradients, then each of their moments: one for SGD,
// and two for AdamW.
const char *passant_run_optimiser_step(const at::Tensor *const *tensors, size_t count,
                                       size_t moment_count, const FusedStep *options) noexcept {
  return catch_exceptions([&] {
    std::vector<at::Tensor> lists[4];
    for (size_t i = 0; i < count * (2 + moment_count); i++) lists[i / count].push_back(*tensors[i]);
    const auto &[weights, gradients, means, squares] = lists;
    if (moment_count == 1) {
      at::_fused_sgd_(weights, gradients, means, options->weight_decay, options->momentum,
                      options->rate, 0, false, false, false);
    } else {
      const std::vector step_numbers(count, at::scalar_tensor(options->number, weights[0].options()));
      at::_fused_adamw_(weights, gradients, means, squares, {}, step_numbers, options->rate,
                        options->momentum, options->beta2, options->weight_decay, options->epsilon,
                        false, false);
    }
    // Packed weight caches are keyed by the version counter, which the fused ops do not increment.
    for (const auto &weight : weights) weight.unsafeGetTensorImpl()->bump_version();
  });
}

// `listener_descriptor` is a bound socket for the store, or -1. `device_address` is the address on
// which Gloo listens, or empty for libtorch's default.
const char *passant_init_process_group(const char *host, uint16_t port, bool is_server,
                                       int listener_descriptor, const char *device_address,
                                       const char *prefix, int rank, int size, Group **group) noexcept {
  return catch_exceptions([&] {
    using c10d::ProcessGroupGloo;
    c10d::TCPStoreOptions store_options;
    store_options.port = port;
    store_options.isServer = is_server;
    store_options.waitWorkers = false;
    store_options.timeout = std::chrono::minutes(30);
    if (listener_descriptor >= 0) store_options.masterListenFd = listener_descriptor;
    const auto store = c10::make_intrusive<c10d::TCPStore>(host, store_options);
    // The other ranks wait this long while rank 0 validates. A dead process is noticed at once.
    const auto timeout = std::chrono::hours(4);
    const auto options = *device_address ? ProcessGroupGloo::Options::create(timeout)
                                         : ProcessGroupGloo::Options::create_default(timeout);
    if (*device_address) options->devices = {ProcessGroupGloo::createDeviceForHostname(device_address)};
    const auto prefixed_store = c10::make_intrusive<c10d::PrefixStore>(prefix, store);
    *group = new Group(c10::make_intrusive<ProcessGroupGloo>(prefixed_store, rank, size, options));
  });
}

const char *passant_all_reduce_sum(Group *group, const at::Tensor *tensor) noexcept {
  return catch_exceptions([&] {
    std::vector<at::Tensor> tensors{*tensor};
    (*group)->allreduce(tensors)->wait();
  });
}

void passant_destroy_process_group(Group *group) noexcept { delete group; }
}
