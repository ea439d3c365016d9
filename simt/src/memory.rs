//! Typed views of global and shared memory.

use core::marker::PhantomData;

use bytemuck::Pod;

use crate::backend::{self, Pointer};
use space::{Space, Writable};

/// The kinds of memory that a [`View`] can point into.
pub mod space {
    mod sealed {
        pub trait Sealed {}
    }

    /// A kind of memory.
    pub trait Space: sealed::Sealed + Copy + Send + Sync + 'static {
        /// Whether it belongs to one block, rather than to the device.
        const SHARED: bool;
        /// Whether a kernel may store to it.
        const WRITABLE: bool;
        /// Whether caches are to give up what is read from it before anything else.
        const STREAMED: bool;
    }

    /// A kind of memory that a kernel may store to.
    pub trait Writable: Space {}

    /// A kind of memory that TMA may copy from.
    pub trait Source: Space {}

    macro_rules! space {
        ($doc:literal, $name:ident, shared: $shared:literal, writable: $writable:literal, streamed: $streamed:literal) => {
            #[doc = $doc]
            #[derive(Clone, Copy, Debug)]
            pub enum $name {}
            impl sealed::Sealed for $name {}
            impl Space for $name {
                const SHARED: bool = $shared;
                const WRITABLE: bool = $writable;
                const STREAMED: bool = $streamed;
            }
        };
    }

    space!("Global memory that the kernel only reads.", Input, shared: false, writable: false, streamed: false);
    space!("Global memory that the kernel reads only once.", Streamed, shared: false, writable: false, streamed: true);
    space!("Global memory that the kernel writes.", Output, shared: false, writable: true, streamed: false);
    space!("A block's shared memory.", Block, shared: true, writable: true, streamed: false);
    impl Source for Input {}
    impl Source for Streamed {}
    impl Writable for Output {}
    impl Writable for Block {}
}

/// Global memory that a kernel reads.
pub type Global<T> = View<T, space::Input>;
/// Global memory that a kernel reads and writes.
pub type GlobalMut<T> = View<T, space::Output>;
/// Memory that the threads of one block share.
pub type Shared<T> = View<T, space::Block>;

/// A run of `T`s in memory.
///
/// On the GPU it is a bare pointer, and nothing is checked: that is why *launching* a kernel is
/// `unsafe`. On the simulator it knows its bounds, and each access is checked and recorded.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct View<T, S> {
    pub(crate) pointer: Pointer,
    element: PhantomData<(T, S)>,
}

macro_rules! absent_views {
    ($($space:ty),*) => {$(
        /// A view of no memory, for an operand that is absent.
        impl<T: Pod> Default for View<T, $space> {
            #[inline]
            fn default() -> Self {
                Self::new(Pointer::NULL)
            }
        }
    )*};
}

absent_views!(space::Input, space::Output);

/// What a view can be indexed with. 32-bit arithmetic is twice as fast, and 64-bit reaches further.
pub trait Index: Copy {
    /// The index, widened.
    fn to_usize(self) -> usize;
}

impl Index for u32 {
    #[inline]
    fn to_usize(self) -> usize {
        self as usize
    }
}

impl Index for usize {
    #[inline]
    fn to_usize(self) -> usize {
        self
    }
}

/// The widest access that the hardware has.
const WIDEST: usize = 16;

/// How wide the accesses to a lone `T` are: its alignment is all that can be relied on.
const fn scalar_width<T>() -> usize {
    if align_of::<T>() < WIDEST { align_of::<T>() } else { WIDEST }
}

/// How wide the accesses to a vector are.
const fn vector_width<T, const N: usize>() -> usize {
    let bytes = size_of::<[T; N]>();
    assert!(bytes.is_power_of_two(), "a vector's size must be a power of two");
    if bytes < WIDEST { bytes } else { WIDEST }
}

impl<T: Pod, S: Space> View<T, S> {
    #[inline]
    pub(crate) fn new(pointer: Pointer) -> Self {
        Self { pointer, element: PhantomData }
    }

    /// The view that starts `count` elements further on.
    #[inline]
    #[must_use]
    pub fn offset(self, count: impl Index) -> Self {
        Self::new(self.pointer.add(count.to_usize().wrapping_mul(size_of::<T>())))
    }

    /// The same memory, as elements of another type.
    #[inline]
    pub fn cast<U: Pod>(self) -> View<U, S> {
        View::new(self.pointer)
    }

    /// The address of the first element, from which its alignment can be told.
    #[inline]
    pub fn address(self) -> usize {
        self.pointer.address() as usize
    }

    /// Reads one element, with accesses as wide as `T`'s alignment.
    #[inline]
    #[track_caller]
    pub fn load(self, index: impl Index) -> T {
        backend::load::<T, S>(self.offset(index).pointer, const { scalar_width::<T>() })
    }

    /// Reads `N` elements in one access, or in accesses of 16 bytes if they take more. The first
    /// must be aligned to that width.
    #[inline]
    #[track_caller]
    pub fn load_vector<const N: usize>(self, index: impl Index) -> [T; N] {
        backend::load::<[T; N], S>(self.offset(index).pointer, const { vector_width::<T, N>() })
    }
}

impl<T: Pod, S: Writable> View<T, S> {
    /// Writes one element, with accesses as wide as `T`'s alignment.
    #[inline]
    #[track_caller]
    pub fn store(self, index: impl Index, value: T) {
        backend::store::<T, S>(self.offset(index).pointer, const { scalar_width::<T>() }, value);
    }

    /// Writes `N` elements, as [`load_vector`](Self::load_vector) reads them.
    #[inline]
    #[track_caller]
    pub fn store_vector<const N: usize>(self, index: impl Index, values: [T; N]) {
        let width = const { vector_width::<T, N>() };
        backend::store::<[T; N], S>(self.offset(index).pointer, width, values);
    }
}

impl<T: Pod> Global<T> {
    /// The same memory, for data that passes through once, such as a large matrix. Caches give that up first, and so keep
    /// what is going to be read again (`ld.global.cs`).
    #[inline]
    pub fn streamed(self) -> View<T, space::Streamed> {
        View::new(self.pointer)
    }

    /// Asks for the memory around one element to be brought into the L2 cache, and doesn't wait.
    ///
    /// It reads nothing, so it may come before [`wait_for_previous`](crate::grid::wait_for_previous).
    #[inline]
    #[track_caller]
    pub fn prefetch(self, index: impl Index) {
        backend::prefetch(self.offset(index).pointer);
    }
}

impl Global<u8> {
    /// [`prefetch`](Self::prefetch) for many `bytes` from here on, in one instruction. They must start and end at multiples of 16.
    ///
    /// Before `sm_90a` there is no such instruction, and it does nothing.
    #[inline]
    #[track_caller]
    pub fn prefetch_bytes(self, bytes: u32) {
        backend::prefetch_bytes(self.pointer, bytes);
    }
}

/// Declares `N` elements of shared memory, aligned to 16 bytes and not yet written.
///
/// Each call in the source is an array of its own. Make it once, at the top of the kernel.
#[inline]
#[track_caller]
pub fn shared_array<T: Pod, const N: usize>() -> Shared<T> {
    View::new(backend::shared_array::<T, N>())
}

/// The shared memory that the launch asked for, aligned to 1024 bytes and not yet written.
#[inline]
pub fn dynamic_shared<T: Pod>() -> Shared<T> {
    View::new(backend::dynamic_shared())
}
