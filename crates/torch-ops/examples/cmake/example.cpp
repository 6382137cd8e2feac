#include <ATen/ops/arange.h>
#include <passant/ops.h>

#include <iostream>

int main() {
  const at::Tensor features = at::arange(4, at::kFloat).view({1, 1, 2, 2}).requires_grad_();
  const auto [rows, columns] = passant::strip_pool(features);
  rows.sum().backward();
  const float mean = rows[0][0][1].item<float>();
  const float gradient = features.grad()[0][0][0][0].item<float>();
  std::cout << "the second row's mean is " << mean << ", and each gradient " << gradient << '\n';
  try {
    passant::atrous_conv2d(features, features);
  } catch (const c10::Error &error) {
    std::cout << error.what_without_backtrace() << '\n';
    return mean == 2.5f && gradient == 0.5f ? 0 : 1;
  }
  return 1;
}
