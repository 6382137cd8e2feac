// Passant's operators for C++. Link libpassant_torch_ops and libtorch. All four are differentiable,
// and throw c10::Error for invalid arguments.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

extern "C" bool passant_operators_loaded();

namespace passant {
namespace detail {
template <class Signature> auto find_operator(const char *name) {
  TORCH_CHECK(passant_operators_loaded(), "Passant's operators are not registered");
  return c10::Dispatcher::singleton().findSchemaOrThrow(name, "").typed<Signature>();
}
} // namespace detail

// Returns the row means and column means of `features`, [batch, channels, height, width].
inline std::tuple<at::Tensor, at::Tensor> strip_pool(const at::Tensor &features) {
  static const auto op = detail::find_operator<decltype(strip_pool)>("passant::strip_pool");
  return op.call(features);
}

// Dilated convolution with an odd kernel size and "same" padding. The result is channels-last.
inline at::Tensor atrous_conv2d(const at::Tensor &input, const at::Tensor &weight,
                                const std::optional<at::Tensor> &bias = {}, int64_t dilation = 1) {
  static const auto op = detail::find_operator<decltype(atrous_conv2d)>("passant::atrous_conv2d");
  return op.call(input, weight, bias, dilation);
}

// Returns the Getis-Ord score of each of `values`, [batch, tokens], under `weights`, [batch,
// tokens, tokens].
inline at::Tensor gi_star(const at::Tensor &values, const at::Tensor &weights,
                          const std::optional<at::Tensor> &live = {}) {
  static const auto op = detail::find_operator<decltype(gi_star)>("passant::gi_star");
  return op.call(values, weights, live);
}

// Merges the tokens whose scores are more than `threshold` standard deviations from the mean.
// Returns all tokens, [batch, tokens, width], and each token's role: 0 merged, 1 residual, 2
// stable, 3 dropped.
inline std::tuple<at::Tensor, at::Tensor> bipartite_merge(const at::Tensor &tokens, const at::Tensor &scores,
                                                          double threshold = 1.0, double eta = 0.3,
                                                          const std::optional<at::Tensor> &live = {}) {
  static const auto op =
      detail::find_operator<decltype(bipartite_merge)>("passant::bipartite_merge");
  return op.call(tokens, scores, threshold, eta, live);
}
} // namespace passant
