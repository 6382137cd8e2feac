//! A cache of a layer's weights in the kernels' layout, valid until the weights change.

use std::sync::{Arc, RwLock};

use passant_ops::PackedLayer;
use tch::Tensor;

#[derive(Default)]
pub(crate) struct PackedWeightCache(RwLock<Option<(i64, Arc<PackedLayer>)>>);

impl PackedWeightCache {
    /// The result of `pack` for `weights`, or `None` if this call must use libtorch.
    pub fn get<'a>(
        &self,
        weights: impl Iterator<Item = &'a Tensor> + Clone,
        pack: impl FnOnce() -> PackedLayer,
    ) -> Option<Arc<PackedLayer>> {
        if !passant_ops::can_use_kernels(weights.clone()) {
            return None;
        }
        // Version counters only increase, so their sum changes whenever one does.
        let version = weights.map(passant_sys::get_tensor_version).sum();
        let get_if_current = |slot: &Option<(i64, Arc<PackedLayer>)>| {
            slot.as_ref()
                .filter(|(cached_version, _)| *cached_version == version)
                .map(|(_, layer)| layer.clone())
        };
        if let Some(layer) = get_if_current(&*self.0.read().ok()?) {
            return Some(layer);
        }
        let mut slot = self.0.write().ok()?;
        get_if_current(&slot).or_else(|| Some(slot.insert((version, Arc::new(pack()))).1.clone()))
    }

    /// Needed after an update of running statistics, which does not increment libtorch's version
    /// counters.
    pub fn invalidate_cache(&self) {
        if let Ok(mut slot) = self.0.write() {
            *slot = None;
        }
    }
}

impl std::fmt::Debug for PackedWeightCache {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("PackedWeightCache")
    }
}
