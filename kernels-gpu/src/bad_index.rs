//! Telling the host of an index that is outside its table, which only the device can see.

use simt::GlobalMut;

/// An index that names nothing.
#[derive(Clone, Copy)]
pub struct BadIndex {
    /// Which of the constants here says what it was for.
    pub purpose: u32,
    /// Its value.
    pub index: i64,
    /// The rows that there are.
    pub rows: u32,
}

impl BadIndex {
    /// It names a row to read.
    pub const READ: u32 = 1;
    /// It names a row to write.
    pub const WRITE: u32 = 2;

    /// As a device's status holds it.
    pub fn to_words(self) -> [u32; 4] {
        [self.purpose, self.index as u32, (self.index >> 32) as u32, self.rows]
    }

    /// The one that a device's status holds.
    pub fn from_words([purpose, low, high, rows]: [u32; 4]) -> Self {
        let index = (i64::from(high.cast_signed()) << 32) | i64::from(low);
        Self { purpose, index, rows }
    }

    /// `index`, if a table of so many `rows` has it. Otherwise it is reported.
    #[inline]
    #[track_caller]
    pub fn check_read(index: i32, rows: u32, status: GlobalMut<u32>) -> Option<u32> {
        let is_good = index.cast_unsigned() < rows;
        if !is_good {
            Self { purpose: Self::READ, index: index.into(), rows }.report(status);
        }
        is_good.then_some(index.cast_unsigned())
    }

    /// Leaves it in a device's `status`, unless another is there.
    #[track_caller]
    pub fn report(self, status: GlobalMut<u32>) {
        let [purpose, particulars @ ..] = self.to_words();
        let is_first = status.atomic_cas(0_u32, 0, purpose) == 0;
        if is_first {
            status.offset(1_u32).cast().store(0_u32, particulars);
        }
    }
}
