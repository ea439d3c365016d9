//! The indices that name a table's rows. No host can check them, so each thread checks its own.

use simt::{GlobalMut, Parameter};

use super::access::Access;
use super::operand::Broadcast;
use super::partition::{Coordinates, Items};
use crate::bad_index::BadIndex;

/// An index for each row of an array.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Indices {
    /// I32s or I64s. If they are absent, each row names the table's row of its own number.
    pub numbers: Broadcast,
    /// Where a [`BadIndex`] is reported.
    pub status: GlobalMut<u32>,
    /// The rows of the table.
    pub table_rows: u32,
    /// Whether a negative one stands for a row of zeros.
    pub has_padding: u32,
}

impl Indices {
    /// The one `at` these coordinates.
    #[track_caller]
    pub fn get(self, at: Coordinates) -> i64 {
        if self.numbers.array.first.is_present() {
            self.numbers.row(at).integer()
        } else {
            at[2].into()
        }
    }

    /// The row that `index` names, if the table has it.
    pub fn row_of(self, index: i64) -> Option<u32> {
        (index.cast_unsigned() < self.table_rows.into()).then_some(index as u32)
    }

    /// The row to read, or else the value that stands for all of its own.
    #[track_caller]
    pub fn row_to_read<A: Access>(self, at: Coordinates, items: Items<A>) -> Result<u32, f32> {
        let index = self.get(at);
        if index < 0 && self.has_padding != 0 {
            return Err(0.0);
        }
        self.checked(index, BadIndex::READ, items).ok_or(f32::NAN)
    }

    /// The row to write, if the table has it.
    #[track_caller]
    pub fn row_to_write<A: Access>(self, at: Coordinates, items: Items<A>) -> Option<u32> {
        self.checked(self.get(at), BadIndex::WRITE, items)
    }

    #[track_caller]
    fn checked<A: Access>(self, index: i64, purpose: u32, items: Items<A>) -> Option<u32> {
        let row = self.row_of(index);
        // One thread speaks for its row.
        if row.is_none() && items.has(0) && items.column(0) == 0 {
            BadIndex { purpose, index, rows: self.table_rows }.report(self.status);
        }
        row
    }
}
