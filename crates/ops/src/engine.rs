//! Selection between Passant's CPU kernels and libtorch's.

use std::cell::Cell;
use std::sync::LazyLock;

use tch::Tensor;

/// The kernels and number format that ops use on the CPU. libtorch computes the gradients, except
/// in [`crate::learning`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    /// Passant's kernels, with large matrix products in int16 and everything else in f32. A layer's
    /// relative error is at most 2e-3, which is less than bfloat16's, and no accumulator can
    /// overflow. Only a layer that [allows int8](crate::PackedLayer::with_int8_allowed) may use 8
    /// bits. This is the default for model inference.
    Int16,
    /// Passant's kernels in f32. This is the default for ops.
    F32,
    /// libtorch's kernels only.
    Libtorch,
}

/// A SIMD instruction set that this CPU supports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InstructionSet(pub(crate) Isa);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Isa {
    Avx2,
    /// With its BW and VNNI extensions.
    Avx512,
    /// 16 lanes emulated with two AVX2 vectors, to test AVX-512's tile sizes and tail handling on
    /// CPUs without AVX-512.
    #[cfg(test)]
    Avx2Pair,
}

/// Follows libtorch's CPU capability, so that `ATEN_CPU_CAPABILITY` limits both libtorch and these
/// kernels.
static DEFAULT_INSTRUCTION_SET: LazyLock<Option<InstructionSet>> = LazyLock::new(|| {
    let is_allowed = |set: &InstructionSet| match passant_sys::get_cpu_capability() {
        "AVX512" => true,
        capability => capability == "AVX2" && set.0 == Isa::Avx2,
    };
    InstructionSet::list_available().into_iter().rfind(is_allowed)
});

thread_local! {
    static ARITHMETIC: Cell<Option<Arithmetic>> = const { Cell::new(None) };
    static INSTRUCTION_SET: Cell<Option<InstructionSet>> = Cell::new(*DEFAULT_INSTRUCTION_SET);
}

fn run_with_setting<V: Copy + 'static, T>(
    setting: &'static std::thread::LocalKey<Cell<V>>,
    value: V,
    task: impl FnOnce() -> T,
) -> T {
    struct SettingGuard<V: Copy + 'static>(&'static std::thread::LocalKey<Cell<V>>, V);
    impl<V: Copy> Drop for SettingGuard<V> {
        fn drop(&mut self) {
            self.0.set(self.1);
        }
    }
    let _guard = SettingGuard(setting, setting.replace(value));
    task()
}

impl Arithmetic {
    /// Runs `task` on the current thread with this arithmetic.
    pub fn apply<T>(self, task: impl FnOnce() -> T) -> T {
        run_with_setting(&ARITHMETIC, Some(self), task)
    }

    /// Like [`Self::apply`], but an arithmetic that a caller has already applied takes precedence.
    pub fn apply_if_unset<T>(self, task: impl FnOnce() -> T) -> T {
        ARITHMETIC.get().unwrap_or(self).apply(task)
    }
}

impl InstructionSet {
    /// Returns the instruction sets that have kernels and that this CPU supports, oldest first.
    pub fn list_available() -> Vec<Self> {
        let features = passant_sys::detect_cpu_features();
        let required_features: [(Isa, &[&str]); _] = [
            (Isa::Avx2, &["avx2", "fma"]),
            #[cfg(test)]
            (Isa::Avx2Pair, &["avx2", "fma"]),
            (Isa::Avx512, &["avx2", "fma", "avx512f", "avx512bw", "avx512vnni"]),
        ];
        let is_supported = |(_, required_features): &(Isa, &[&str])| {
            required_features.iter().all(|name| features.contains(name))
        };
        required_features.into_iter().filter(is_supported).map(|(isa, _)| Self(isa)).collect()
    }

    /// Returns the instruction set that this thread's kernels use. If it is `None`, all ops fall
    /// back to libtorch.
    pub fn current() -> Option<Self> {
        INSTRUCTION_SET.get()
    }

    /// Runs `task` on the current thread with this instruction set.
    pub fn apply<T>(self, task: impl FnOnce() -> T) -> T {
        run_with_setting(&INSTRUCTION_SET, Some(self), task)
    }
}

impl std::fmt::Display for InstructionSet {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(if self.0 == Isa::Avx512 { "AVX-512" } else { "AVX2" })
    }
}

/// The instruction set and number format that the kernels run with.
#[derive(Clone, Copy)]
pub(crate) struct Engine {
    pub instructions: InstructionSet,
    pub use_int16: bool,
}

impl Engine {
    /// Returns `None` if any of `tensors` requires libtorch because of its device or dtype,
    /// autograd, autocast or tracing.
    pub fn select<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Option<Self> {
        let (instructions, arithmetic) =
            (INSTRUCTION_SET.get()?, ARITHMETIC.get().unwrap_or(Arithmetic::F32));
        (arithmetic != Arithmetic::Libtorch
            && tensors.into_iter().all(passant_sys::is_kernel_compatible))
        .then_some(Self { instructions, use_int16: arithmetic == Arithmetic::Int16 })
    }

    /// Like [`Self::select`], but also accepts tensors that require gradients. The caller must opt
    /// in by applying an [`Arithmetic`].
    pub fn select_for_training<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Option<Self> {
        ARITHMETIC.get().and_then(|_| tch::no_grad(|| Self::select(tensors)))
    }

    /// Runs `task` with this engine's settings and with gradients disabled.
    pub fn apply<T>(self, task: impl FnOnce() -> T) -> T {
        let arithmetic = if self.use_int16 { Arithmetic::Int16 } else { Arithmetic::F32 };
        tch::no_grad(|| self.instructions.apply(|| arithmetic.apply(task)))
    }
}

/// Whether an op on `tensors` would run Passant's kernels under this thread's current settings.
pub fn can_use_kernels<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> bool {
    Engine::select(tensors).is_some()
}

/// Applies `task` to each of `items` with this thread's arithmetic and with gradients disabled, and
/// returns the results in input order. Each item runs on one thread, which is faster than
/// parallelising each layer. The remainder after dividing by the thread count runs sequentially,
/// with all threads per item.
pub fn map_parallel_no_grad<T: Send, R: Send>(
    mut items: Vec<T>,
    task: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let (arithmetic, instructions) = (ARITHMETIC.get(), INSTRUCTION_SET.get());
    let task = |item| {
        let task = || run_with_setting(&ARITHMETIC, arithmetic, || task(item));
        tch::no_grad(|| run_with_setting(&INSTRUCTION_SET, instructions, task))
    };
    let remainder = items.split_off(items.len() - items.len() % passant_sys::get_thread_count());
    let mut results = passant_sys::map_parallel(items, task);
    results.extend(remainder.into_iter().map(task));
    results
}
