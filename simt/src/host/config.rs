//! The shape of a launch, and CUDA's limits on it.

use std::fmt;

use crate::Tier;

/// An extent or a place in three dimensions. It converts from `x`, `(x, y)` and `(x, y, z)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dim3(pub [u32; 3]);

impl Dim3 {
    /// The number of places in this extent.
    pub fn count(self) -> u64 {
        self.0.into_iter().fold(1, |count, extent| count.saturating_mul(extent.into()))
    }

    /// The number of a `place` in this extent. It undoes [`place`](Self::place).
    pub(crate) fn number(self, place: Self) -> u64 {
        let ([width, height, _], [x, y, z]) = (self.0.map(u64::from), place.0.map(u64::from));
        (z * height + y) * width + x
    }

    /// The place with this number in this extent, where x counts fastest.
    pub(crate) fn place(self, number: u64) -> Self {
        let [width, height, _] = self.0.map(u64::from);
        Self([number % width, number / width % height, number / width / height].map(|i| i as u32))
    }
}

impl From<u32> for Dim3 {
    fn from(x: u32) -> Self {
        Self([x, 1, 1])
    }
}

impl From<(u32, u32)> for Dim3 {
    fn from((x, y): (u32, u32)) -> Self {
        Self([x, y, 1])
    }
}

impl From<(u32, u32, u32)> for Dim3 {
    fn from(extents: (u32, u32, u32)) -> Self {
        Self(extents.into())
    }
}

impl fmt::Display for Dim3 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [x, y, z] = self.0;
        write!(f, "({x}, {y}, {z})")
    }
}

/// How many threads run a kernel, and with what resources.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct LaunchConfig {
    /// The blocks of the grid.
    pub grid: Dim3,
    /// The threads of each block.
    pub block: Dim3,
    /// The blocks of each [cluster](crate::cluster).
    pub cluster: Dim3,
    /// The size of each block's [`dynamic_shared`](crate::dynamic_shared) memory.
    pub shared_bytes: u32,
    /// Whether the kernel may start before the previous one has ended; see [`grid`](crate::grid).
    pub overlaps_previous: bool,
}

impl LaunchConfig {
    /// The largest grid along each axis.
    pub const MAX_GRID: Dim3 = Dim3([i32::MAX as u32, 65535, 65535]);
    const MAX_BLOCK: Dim3 = Dim3([1024, 1024, 64]);
    pub(crate) const MOST_IN_A_CLUSTER: u64 = 8;

    /// A `grid` of blocks with `block` threads each.
    pub fn new(grid: impl Into<Dim3>, block: impl Into<Dim3>) -> Self {
        let (grid, block) = (grid.into(), block.into());
        Self { grid, block, cluster: 1.into(), shared_bytes: 0, overlaps_previous: false }
    }

    /// Gives each block `bytes` of dynamic shared memory.
    pub fn shared_bytes(self, bytes: u32) -> Self {
        Self { shared_bytes: bytes, ..self }
    }

    /// Makes a [cluster](crate::cluster) of each so many neighbouring `blocks`. It needs `sm_90a`, at most 8 of them, and a
    /// grid of whole clusters.
    pub fn cluster(self, blocks: impl Into<Dim3>) -> Self {
        Self { cluster: blocks.into(), ..self }
    }

    /// Lets the kernel start early. It must call [`wait_for_previous`](crate::grid::wait_for_previous).
    pub fn overlapping(self) -> Self {
        Self { overlaps_previous: true, ..self }
    }

    /// The limit that this launch breaks, if any, for a kernel that allows `max_threads` in a block.
    pub(super) fn broken_limit(&self, max_threads: u32, tier: Tier) -> Option<String> {
        let Self { grid, block, cluster, shared_bytes, .. } = *self;
        let outside = |extent: Dim3, most: Dim3| {
            (0..3).any(|axis| !(1..=most.0[axis]).contains(&extent.0[axis]))
        };
        let (max_threads, max_shared) = (max_threads.min(1024), tier.max_shared_bytes());
        let most_in_a_cluster = if tier < Tier::Sm90a { 1 } else { Self::MOST_IN_A_CLUSTER };
        if outside(grid, Self::MAX_GRID) {
            Some(format!("the grid is {grid}, but must be from (1, 1, 1) to {}", Self::MAX_GRID))
        } else if outside(block, Self::MAX_BLOCK) {
            let most = Self::MAX_BLOCK;
            Some(format!(
                "a block is {block}, but must be from (1, 1, 1) to {most}, with 1024 threads at most"
            ))
        } else if block.count() > max_threads.into() {
            Some(format!(
                "a block has {} threads, but this kernel allows {max_threads}",
                block.count()
            ))
        } else if shared_bytes > max_shared {
            Some(format!(
                "a block asks for {shared_bytes} bytes of shared memory, but {tier} has {max_shared}"
            ))
        } else if !(1..=most_in_a_cluster).contains(&cluster.count()) {
            Some(format!(
                "a cluster is {cluster}, but {tier} takes from 1 to {most_in_a_cluster} blocks in one"
            ))
        } else if (0..3).any(|axis| !grid.0[axis].is_multiple_of(cluster.0[axis])) {
            Some(format!("the grid is {grid}, which is not whole clusters of {cluster}"))
        } else {
            None
        }
    }
}
