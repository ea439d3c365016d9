//! Matrices of 16 rows that a warp holds in its registers.

use core::array::from_fn;
use core::fmt;
use core::ops::{Index, IndexMut};

use super::{Accumulator, Element, Fragment, FragmentA};
use crate::backend::{self, InFlight};
use crate::warp;

/// One of the values that a lane has of a tile. All lanes have the same positions, and each finds its
/// own [`row`](Self::row) and [`column`](Self::column) there.
///
/// In a loop that is unrolled, the fields are constants, so a position names a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// Which eight columns it lies in.
    pub fragment: usize,
    /// Whether it lies in rows 0 to 7 (0), or in rows 8 to 15 (1). A lane has one row of each half.
    pub half: usize,
    /// Whether it is the left (0) or the right (1) one of the lane's two neighbouring values there.
    pub element: usize,
}

impl Position {
    /// The left one of a lane's two values in a `fragment` and a `half`.
    #[inline]
    pub const fn of_pair(fragment: usize, half: usize) -> Self {
        Self { fragment, half, element: 0 }
    }

    /// This lane's row in the upper (0) or the lower (1) `half` of any tile. Four neighbouring lanes, a
    /// *quad*, have the same rows.
    #[inline]
    pub fn row_in_half(half: usize) -> u32 {
        warp::lane_id() / 4 + 8 * half as u32
    }

    /// The first column that this lane has of any tile.
    #[inline]
    pub fn first_column() -> u32 {
        warp::lane_id() % 4 * 2
    }

    /// Its row, in this lane.
    #[inline]
    pub fn row(self) -> u32 {
        Self::row_in_half(self.half)
    }

    /// Its column, in this lane.
    #[inline]
    pub fn column(self) -> u32 {
        Self::first_column() + self.column_offset()
    }

    /// How far it lies to the right of the [`first_column`](Self::first_column). That is the same in
    /// every lane, so as part of an address it costs no instruction.
    #[inline]
    pub const fn column_offset(self) -> u32 {
        (8 * self.fragment + self.element) as u32
    }

    #[inline]
    const fn register(self) -> usize {
        2 * self.half + self.element
    }
}

/// A warp's 16 rows of `8 · FRAGMENTS` sums.
///
/// Index it with a number for a fragment, as [`warp::mma`] takes it, or with a [`Position`] for one sum.
/// While a [`wgmma`](crate::warpgroup::issue) adds to it, any other use is a fault on the simulator.
///
/// ```
/// # use simt::{GlobalMut, tensor::AccumulatorTile};
/// type Sums = AccumulatorTile<4>;
///
/// fn store(sums: &Sums, matrix: GlobalMut<f32>) {
///     sums.for_each(|row, column, sum| matrix.store(row * Sums::COLUMNS + column, sum));
/// }
/// ```
pub struct AccumulatorTile<const FRAGMENTS: usize> {
    pub(crate) fragments: [Accumulator; FRAGMENTS],
    pub(crate) in_flight: InFlight,
}

impl<const FRAGMENTS: usize> AccumulatorTile<FRAGMENTS> {
    /// Its rows.
    pub const ROWS: u32 = 16;
    /// Its columns.
    pub const COLUMNS: u32 = 8 * FRAGMENTS as u32;
    /// The tile before anything is added to it.
    #[allow(clippy::declare_interior_mutable_const, reason = "each use is meant to be a new tile")]
    pub const ZERO: Self = Self::new([[0.0; 4]; FRAGMENTS]);

    /// The tile with these fragments, from left to right.
    #[inline]
    pub const fn new(fragments: [Accumulator; FRAGMENTS]) -> Self {
        Self { fragments, in_flight: InFlight::new() }
    }

    /// The tile that has `value(row, column)` everywhere.
    #[inline]
    pub fn from_fn(mut value: impl FnMut(u32, u32) -> f32) -> Self {
        let zero = Self::ZERO;
        zero.map(|row, column, _| value(row, column))
    }

    /// The positions of a lane's sums, in the order of its registers.
    #[inline]
    pub fn positions() -> impl Iterator<Item = Position> {
        (0..4 * FRAGMENTS).map(|i| Position { fragment: i / 4, half: i / 2 % 2, element: i % 2 })
    }

    /// The positions in a lane's row of the upper (0) or the lower (1) `half`, from left to right.
    #[inline]
    pub fn row_positions(half: usize) -> impl Iterator<Item = Position> {
        (0..2 * FRAGMENTS).map(move |i| Position { fragment: i / 2, half, element: i % 2 })
    }

    /// This lane's fragments.
    #[inline]
    #[track_caller]
    pub fn fragments(&self) -> &[Accumulator; FRAGMENTS] {
        self.in_flight.check("reads accumulators");
        &self.fragments
    }

    /// This lane's fragments, to change.
    #[inline]
    #[track_caller]
    pub fn fragments_mut(&mut self) -> &mut [Accumulator; FRAGMENTS] {
        self.in_flight.check("writes accumulators");
        &mut self.fragments
    }

    /// The two neighbouring sums of which one is at `position`.
    #[inline]
    #[track_caller]
    pub fn pair(&self, position: Position) -> [f32; 2] {
        [self[Position { element: 0, ..position }], self[Position { element: 1, ..position }]]
    }

    /// Calls `visit(row, column, sum)` for each of this lane's sums.
    #[inline]
    #[track_caller]
    pub fn for_each(&self, mut visit: impl FnMut(u32, u32, f32)) {
        for position in Self::positions() {
            visit(position.row(), position.column(), self[position]);
        }
    }

    /// The tile that has `change(row, column, sum)` in the place of each sum.
    #[inline]
    #[track_caller]
    #[must_use]
    pub fn map(&self, mut change: impl FnMut(u32, u32, f32) -> f32) -> Self {
        let mut changed = Self::ZERO;
        for position in Self::positions() {
            changed[position] = change(position.row(), position.column(), self[position]);
        }
        changed
    }

    /// Replaces each sum in this lane's row of a `half` by `change(position, sum)`.
    #[inline]
    #[track_caller]
    pub fn update_row(&mut self, half: usize, mut change: impl FnMut(Position, f32) -> f32) {
        for position in Self::row_positions(half) {
            self[position] = change(position, self[position]);
        }
    }
}

impl<const FRAGMENTS: usize> Default for AccumulatorTile<FRAGMENTS> {
    /// [`ZERO`](Self::ZERO), for a tile whose first `wgmma` is issued while another is in flight.
    ///
    /// LLVM fills a constant tile by copying one of its own registers. `ptxas` takes that for a use of
    /// the accumulators, and waits for the other `wgmma` (notice C7517). Here each register is cleared alone.
    #[inline]
    fn default() -> Self {
        Self::new(from_fn(|_| from_fn(|_| backend::separate_zero())))
    }
}

impl<const FRAGMENTS: usize> Clone for AccumulatorTile<FRAGMENTS> {
    #[inline]
    #[track_caller]
    fn clone(&self) -> Self {
        Self::new(*self.fragments())
    }
}

impl<const FRAGMENTS: usize> fmt::Debug for AccumulatorTile<FRAGMENTS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fragments().fmt(f)
    }
}

impl<const FRAGMENTS: usize> Index<usize> for AccumulatorTile<FRAGMENTS> {
    type Output = Accumulator;

    #[inline]
    #[track_caller]
    fn index(&self, fragment: usize) -> &Accumulator {
        &self.fragments()[fragment]
    }
}

impl<const FRAGMENTS: usize> IndexMut<usize> for AccumulatorTile<FRAGMENTS> {
    #[inline]
    #[track_caller]
    fn index_mut(&mut self, fragment: usize) -> &mut Accumulator {
        &mut self.fragments_mut()[fragment]
    }
}

impl<const FRAGMENTS: usize> Index<Position> for AccumulatorTile<FRAGMENTS> {
    type Output = f32;

    #[inline]
    #[track_caller]
    fn index(&self, position: Position) -> &f32 {
        &self[position.fragment][position.register()]
    }
}

impl<const FRAGMENTS: usize> IndexMut<Position> for AccumulatorTile<FRAGMENTS> {
    #[inline]
    #[track_caller]
    fn index_mut(&mut self, position: Position) -> &mut f32 {
        &mut self[position.fragment][position.register()]
    }
}

/// A warp's 16 rows of an A operand, with `16 · STEPS` values along K. Index it with a step for the
/// fragment that one `mma` takes.
///
/// It has the layout of an [`AccumulatorTile`] of as many columns, and so the same [`Position`]s: the
/// result of one product can be the operand of the next without leaving its lane.
pub struct OperandTile<T, const STEPS: usize> {
    pub(crate) fragments: [FragmentA<T>; STEPS],
    pub(crate) in_flight: InFlight,
}

impl<T: Element, const STEPS: usize> OperandTile<T, STEPS> {
    /// Its rows.
    pub const ROWS: u32 = 16;
    /// Its values along K.
    pub const COLUMNS: u32 = 16 * STEPS as u32;

    /// The tile with these fragments, from left to right.
    #[inline]
    pub const fn new(fragments: [FragmentA<T>; STEPS]) -> Self {
        Self { fragments, in_flight: InFlight::new() }
    }

    /// The tile whose two values from each `position` on are the nearest to `pair(position)`.
    #[inline]
    pub fn from_pairs(mut pair: impl FnMut(Position) -> [f32; 2]) -> Self {
        Self::from_words(|position| {
            let [left, right] = pair(position);
            T::pack(left, right)
        })
    }

    /// The tile whose two values from each `position` on are packed in `word(position)`.
    #[inline]
    pub fn from_words(mut word: impl FnMut(Position) -> u32) -> Self {
        Self::new(from_fn(|step| {
            Fragment::new(from_fn(|i| word(Position::of_pair(2 * step + i / 2, i % 2))))
        }))
    }

    /// This lane's fragments.
    #[inline]
    #[track_caller]
    pub fn fragments(&self) -> &[FragmentA<T>; STEPS] {
        self.in_flight.check("reads the A operand");
        &self.fragments
    }
}

impl<T: Element, const STEPS: usize> Clone for OperandTile<T, STEPS> {
    #[inline]
    #[track_caller]
    fn clone(&self) -> Self {
        Self::new(*self.fragments())
    }
}

impl<T: Element + fmt::Debug, const STEPS: usize> fmt::Debug for OperandTile<T, STEPS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fragments().fmt(f)
    }
}

impl<T: Element, const STEPS: usize> Index<usize> for OperandTile<T, STEPS> {
    type Output = FragmentA<T>;

    #[inline]
    #[track_caller]
    fn index(&self, step: usize) -> &FragmentA<T> {
        &self.fragments()[step]
    }
}

impl<T: Element, const STEPS: usize> IndexMut<usize> for OperandTile<T, STEPS> {
    #[inline]
    #[track_caller]
    fn index_mut(&mut self, step: usize) -> &mut FragmentA<T> {
        self.in_flight.check("writes the A operand");
        &mut self.fragments[step]
    }
}
