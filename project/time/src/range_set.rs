use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Range;

/// A set of instants, kept as sorted ranges that neither overlap nor touch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<Range>")]
pub struct RangeSet(Vec<Range>);

impl RangeSet {
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn ranges(&self) -> &[Range] {
        &self.0
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Range> + '_ {
        self.0.iter().copied()
    }

    /// From the first instant to the last, gaps included.
    pub fn hull(&self) -> Option<Range> {
        Some(self.0.first()?.hull(*self.0.last()?))
    }

    pub fn insert(&mut self, range: Range) {
        if range.is_empty() {
            return;
        }
        // Ranges mostly come in order.
        if let Some(last) = self.0.last_mut().filter(|last| (last.start..=last.end).contains(&range.start)) {
            last.end = last.end.max(range.end);
            return;
        }
        let from = self.0.partition_point(|r| r.end < range.start);
        let to = self.0.partition_point(|r| r.start <= range.end);
        let merged = self.0[from..to].iter().fold(range, |hull, r| hull.hull(*r));
        self.0.splice(from..to, [merged]);
    }

    pub fn remove(&mut self, range: Range) {
        let hit = self.overlapping(range);
        if hit.is_empty() {
            return;
        }
        let rest = [
            Range::new(self.0[hit.start].start, range.start),
            Range::new(range.end, self.0[hit.end - 1].end),
        ];
        self.0.splice(hit, rest.into_iter().filter(|r| !r.is_empty()));
    }

    pub fn overlaps(&self, range: Range) -> bool {
        !self.overlapping(range).is_empty()
    }

    pub fn covers(&self, range: Range) -> bool {
        range.is_empty() || self.within(range).0 == [range]
    }

    /// The part of the set that lies in `range`.
    pub fn within(&self, range: Range) -> RangeSet {
        Self(self.0[self.overlapping(range)].iter().map(|r| r.intersect(range)).collect())
    }

    pub fn union(&self, other: &RangeSet) -> RangeSet {
        let mut set = self.clone();
        set.extend(other.iter());
        set
    }

    pub fn minus(&self, other: &RangeSet) -> RangeSet {
        let mut set = self.clone();
        other.iter().for_each(|range| set.remove(range));
        set
    }

    pub fn intersect(&self, other: &RangeSet) -> RangeSet {
        Self(other.iter().flat_map(|range| self.within(range).0).collect())
    }

    pub fn map(&self, change: impl FnMut(Range) -> Range) -> RangeSet {
        self.iter().map(change).collect()
    }

    fn overlapping(&self, range: Range) -> std::ops::Range<usize> {
        if range.is_empty() {
            return 0..0;
        }
        self.0.partition_point(|r| r.end <= range.start)..self.0.partition_point(|r| r.start < range.end)
    }
}

impl Extend<Range> for RangeSet {
    fn extend<I: IntoIterator<Item = Range>>(&mut self, ranges: I) {
        ranges.into_iter().for_each(|range| self.insert(range));
    }
}

impl FromIterator<Range> for RangeSet {
    fn from_iter<I: IntoIterator<Item = Range>>(ranges: I) -> Self {
        let mut set = Self::new();
        set.extend(ranges);
        set
    }
}

impl From<Vec<Range>> for RangeSet {
    fn from(ranges: Vec<Range>) -> Self {
        ranges.into_iter().collect()
    }
}

impl From<Range> for RangeSet {
    fn from(range: Range) -> Self {
        [range].into_iter().collect()
    }
}

impl fmt::Display for RangeSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 4;
        let shown: Vec<String> = self.iter().take(SHOWN).map(|range| range.to_string()).collect();
        match self.0.len() {
            0 => f.write_str("nothing"),
            1..=SHOWN => f.write_str(&shown.join(", ")),
            all => write!(f, "{} and {} more ranges", shown.join(", "), all - SHOWN),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn range() -> impl Strategy<Value = Range> {
        (0..60i64, -2..15i64).prop_map(|(start, length)| Range::new(start, start + length))
    }

    fn set() -> impl Strategy<Value = RangeSet> {
        prop::collection::vec(range(), 0..8).prop_map(RangeSet::from)
    }

    fn instants(set: &RangeSet) -> BTreeSet<i64> {
        assert!(
            set.iter().all(|r| !r.is_empty()) && set.0.windows(2).all(|pair| pair[0].end < pair[1].start)
        );
        set.iter().flat_map(|r| r.start..r.end).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(2_000) })]

        #[test]
        fn operations_agree_with_sets_of_instants(a in set(), b in set()) {
            let (x, y) = (instants(&a), instants(&b));
            prop_assert_eq!(instants(&a.union(&b)), &x | &y);
            prop_assert_eq!(instants(&a.minus(&b)), &x - &y);
            prop_assert_eq!(instants(&a.intersect(&b)), &x & &y);
        }

        #[test]
        fn questions_agree_with_sets_of_instants(a in set(), r in range()) {
            let (x, y) = (instants(&a), (r.start..r.end).collect::<BTreeSet<_>>());
            prop_assert_eq!(a.overlaps(r), !x.is_disjoint(&y));
            prop_assert_eq!(a.covers(r), x.is_superset(&y));
            prop_assert_eq!(instants(&a.within(r)), &x & &y);
        }
    }
}
