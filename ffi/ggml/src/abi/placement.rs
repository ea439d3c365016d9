//! Where ggml has put a tensor, or is going to.
//!
//! Its scheduler copies a node's sources to the backend that runs the node, but can't move the target of an
//! op that works in place. Nor does it keep the two together: it asks each backend about the node before
//! the target has any memory, and goes by the answers. A wrong "yes" would have us write to another
//! backend's memory, and a wrong "no" would have the CPU write to a GPU's.

use std::ptr;

use super::buffers::BufferFields;
use super::layout::{AnyBufferType, Api, Tensor};
use super::layout::{BACKEND_BUFFER_USAGE_WEIGHTS, BACKEND_DEVICE_TYPE_META, TENSOR_FLAG_INPUT};

/// The two types of buffer that a device has, and their layout.
#[derive(Clone, Copy)]
pub struct Home {
    pub api: Api,
    pub memory: *const AnyBufferType,
    pub pinned: *const AnyBufferType,
}

impl Home {
    /// Whether `node` has its tensors where the device can run it. The device `computes` some nodes,
    /// wherever they are, and their ops say whether ggml `keeps_with_weights` them.
    pub fn suits(
        self,
        node: &Tensor,
        computes: impl Fn(&Tensor) -> bool,
        keeps_with_weights: impl Fn(&Tensor) -> bool,
    ) -> bool {
        let target = node.owner();
        let gets_target = || match target.buffer(self.api) {
            Some(buffer) => !self.is_foreign(buffer),
            // Inputs go to the CPU, and other tensors that nothing computes to their first user.
            None if target.sources().next().is_none() => target.flags & TENSOR_FLAG_INPUT == 0,
            // What no weight holds elsewhere goes with its neighbours, as the node itself does.
            None => {
                computes(target) && !(keeps_with_weights(target) && self.has_foreign_weight(target))
            }
        };
        !self.asks_to_pin_a_weight(node) && (ptr::eq(node, target) || gets_target())
    }

    /// Whether the device can't write to `buffer`.
    pub fn is_foreign(self, buffer: BufferFields) -> bool {
        // SAFETY: a buffer's type, and any device of that, outlive it. Each device tells its kind.
        let kind = || unsafe {
            let device = self.api.device_of(buffer.buffer_type).as_ref()?;
            Some(device.iface.get_type?(device))
        };
        // A meta device splits its tensors among real ones, and asks them about the whole.
        !ptr::eq(buffer.buffer_type, self.memory) && kind() != Some(BACKEND_DEVICE_TYPE_META)
    }

    fn has_foreign_weight(self, node: &Tensor) -> bool {
        let mut buffers = node.sources().filter_map(|(_, source)| source.buffer(self.api));
        let weights = buffers.find(|buffer| buffer.usage == BACKEND_BUFFER_USAGE_WEIGHTS);
        weights.is_some_and(|buffer| self.is_foreign(buffer))
    }

    /// This is how llama.cpp asks whether to pin a weight of the CPU's layers, for the device to borrow.
    /// It never does, and the CPU has faster layouts for the weights that are left to it.
    fn asks_to_pin_a_weight(self, node: &Tensor) -> bool {
        node.sources().any(|(_, source)| {
            source.data.is_null()
                && source
                    .buffer(self.api)
                    .is_some_and(|buffer| ptr::eq(buffer.buffer_type, self.pinned))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::c_int;
    use std::mem::zeroed;

    use super::*;
    use crate::abi::layout::{self, AnyBuffer, Device};

    type Buffer = layout::Buffer<()>;
    type BufferType = layout::BufferType<()>;

    const DECLINED: c_int = 1;

    /// A tensor that has no memory yet.
    fn node(sources: &[&Tensor]) -> Tensor {
        // SAFETY: zeros are valid in each field.
        let mut node: Tensor = unsafe { zeroed() };
        node.src.iter_mut().zip(sources).for_each(|(slot, &source)| *slot = source);
        node
    }

    fn any(buffer: &Buffer) -> *const AnyBuffer {
        ptr::from_ref(buffer).cast()
    }

    fn weights(buft: *const AnyBufferType) -> Buffer {
        // SAFETY: zeros are valid in each field.
        Buffer { buft, usage: BACKEND_BUFFER_USAGE_WEIGHTS, ..unsafe { zeroed() } }
    }

    fn with_home(test: impl FnOnce(Home, &mut BufferType)) {
        // SAFETY: zeros are valid in each field.
        let [memory, pinned, other] = &mut unsafe { zeroed::<[BufferType; 3]>() };
        let [memory, pinned] = [memory, pinned].map(|ours| ptr::from_mut(ours).cast_const().cast());
        test(Home { api: Api::V2, memory, pinned }, other);
    }

    fn suits(home: Home, node: &Tensor) -> bool {
        home.suits(node, |node| node.op != DECLINED, |_| true)
    }

    fn works_in(home: Home, target: &Tensor) -> bool {
        suits(home, &Tensor { view_src: target, ..node(&[target]) })
    }

    #[test]
    fn a_target_is_taken_if_it_or_its_weight_is_in_our_memory() {
        with_home(|home, other| {
            for (buft, is_ours) in [(home.memory, true), (ptr::from_ref(other).cast(), false)] {
                let buffer = weights(buft);
                let placed = Tensor { buffer: any(&buffer), ..node(&[]) };
                assert_eq!(works_in(home, &placed), is_ours);
                assert_eq!(works_in(home, &node(&[&placed])), is_ours);
                assert!(suits(home, &node(&[&placed])), "a mere source is copied");
            }
        });
    }

    #[test]
    fn a_target_with_no_memory_is_taken_unless_it_will_be_the_cpus() {
        with_home(|home, _| {
            let leaf = node(&[]);
            assert!(works_in(home, &leaf) && works_in(home, &node(&[&leaf])));
            assert!(!works_in(home, &Tensor { flags: TENSOR_FLAG_INPUT, ..node(&[]) }));
            assert!(!works_in(home, &Tensor { op: DECLINED, ..node(&[&leaf]) }));
        });
    }

    #[test]
    fn a_target_that_is_split_among_devices_is_taken() {
        extern "C" fn meta(_: *const Device) -> c_int {
            BACKEND_DEVICE_TYPE_META
        }
        with_home(|home, other| {
            // SAFETY: zeros are valid in each field.
            let mut device: Device = unsafe { zeroed() };
            device.iface.get_type = Some(meta);
            other.device = &device;
            assert!(works_in(
                home,
                &Tensor { buffer: any(&weights(ptr::from_ref(other).cast())), ..node(&[]) }
            ));
        });
    }

    #[test]
    fn a_weight_is_not_pinned_but_an_input_may_be() {
        with_home(|home, _| {
            let buffer = weights(home.pinned);
            let weight = Tensor { buffer: any(&buffer), ..node(&[]) };
            assert!(!suits(home, &node(&[&weight])));
            assert!(suits(home, &node(&[&Tensor { data: ptr::dangling_mut(), ..weight }])));
        });
    }
}
