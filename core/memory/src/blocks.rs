//! The bookkeeping of a caching allocator, by the rules of PyTorch's CUDA allocator. Real pools
//! and plans both run on it, which is why a plan's reserved bytes are a real pool's.
//!
//! It is internal to accelport's crates.

use crate::shelf::Shelf;

const MIB: u64 = 1 << 20;
/// Every block is a multiple of this.
const GRAIN: u64 = 512;
/// Requests up to this are small, and never share a segment with larger ones.
const SMALL: u64 = MIB;

const NONE: u32 = u32::MAX;

/// The bytes that a request takes up. `None` if that can't be counted.
pub fn rounded(bytes: u64) -> Option<u64> {
    bytes.max(1).checked_next_multiple_of(GRAIN).filter(|&size| size < 1 << 62)
}

/// The segment to ask the device for, when no free block holds a rounded `size`.
pub fn segment_size(size: u64) -> u64 {
    match size {
        ..=SMALL => 2 * MIB,
        _ if size < 10 * MIB => 20 * MIB,
        _ => size.next_multiple_of(2 * MIB),
    }
}

/// A block that is in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockId(u32);

#[derive(Clone, Copy, Debug)]
struct Block {
    size: u64,
    /// Where it starts, in grains, if every segment that there has been lay end to end.
    place: u64,
    segment: u32,
    before: u32,
    after: u32,
    is_small: bool,
    is_free: bool,
}

/// Orders free blocks for the best fit: the smallest, then the earliest.
fn fit(size: u64, place: u64) -> u128 {
    u128::from(size) << 64 | u128::from(place)
}

/// Segments of type `S`, cut into blocks.
#[derive(Debug)]
pub struct Blocks<S> {
    /// Each with the place of its first block.
    segments: Slab<Option<(S, u64)>>,
    blocks: Slab<Block>,
    /// The free blocks of large segments, then those of small ones.
    free: [Shelf; 2],
    next_place: u64,
    live: u64,
    reserved: u64,
}

impl<S> Default for Blocks<S> {
    fn default() -> Self {
        Self {
            segments: Slab::default(),
            blocks: Slab::default(),
            free: Default::default(),
            next_place: 0,
            live: 0,
            reserved: 0,
        }
    }
}

impl<S> Blocks<S> {
    /// The bytes in blocks that are in use.
    pub fn live(&self) -> u64 {
        self.live
    }

    /// The bytes in all segments.
    pub fn reserved(&self) -> u64 {
        self.reserved
    }

    /// Takes the free block that best fits a rounded `size`, if there is one.
    pub fn take(&mut self, size: u64) -> Option<BlockId> {
        let best = self.free[usize::from(size <= SMALL)].take_from(fit(size, 0))?;
        Some(self.occupy(best, size))
    }

    /// Adds a segment of [`segment_size`], and takes a rounded `size` from its start.
    pub fn grow(&mut self, segment: S, size: u64) -> BlockId {
        let whole = self.add(segment, segment_size(size), size <= SMALL);
        self.occupy(whole, size)
    }

    /// Adds a large segment of any rounded size, all of it free.
    pub fn stock(&mut self, segment: S, size: u64) {
        let whole = self.add(segment, size, false);
        self.shelve(whole);
    }

    /// Frees a block, and merges it with its free neighbours.
    pub fn release(&mut self, BlockId(mut id): BlockId) {
        let Block { size, before, after, .. } = self.blocks[id];
        self.live -= size;
        if after != NONE && self.blocks[after].is_free {
            self.unshelve(after);
            self.absorb_next(id);
        }
        if before != NONE && self.blocks[before].is_free {
            self.unshelve(before);
            self.absorb_next(before);
            id = before;
        }
        self.shelve(id);
    }

    /// Removes the segments that are wholly free.
    pub fn trim(&mut self) -> Vec<S> {
        let is_whole = |&id: &u32| (self.blocks[id].before, self.blocks[id].after) == (NONE, NONE);
        let whole: Vec<_> = self.free.iter().flat_map(Shelf::numbers).filter(is_whole).collect();
        let remove = |id| {
            let Block { size, segment, .. } = self.blocks[id];
            self.unshelve(id);
            self.reserved -= size;
            self.blocks.vacant.push(id);
            self.segments.vacant.push(segment);
            self.segments[segment].take().map(|segment| segment.0)
        };
        whole.into_iter().filter_map(remove).collect()
    }

    /// A block's segment, and its offset there.
    pub fn locate(&self, BlockId(id): BlockId) -> (&S, u64) {
        let Block { segment, place, .. } = self.blocks[id];
        let (segment, start) =
            self.segments[segment].as_ref().expect("a segment outlives its blocks");
        (segment, (place - start) * GRAIN)
    }

    fn add(&mut self, segment: S, size: u64, is_small: bool) -> u32 {
        self.reserved += size;
        let place = self.next_place;
        self.next_place += size / GRAIN;
        let segment = self.segments.insert(Some((segment, place)));
        self.blocks.insert(Block {
            size,
            place,
            segment,
            before: NONE,
            after: NONE,
            is_small,
            is_free: true,
        })
    }

    /// Marks a block as in use, and frees its end if enough would be left over.
    fn occupy(&mut self, id: u32, size: u64) -> BlockId {
        let block = self.blocks[id];
        let spare = block.size - size;
        if if block.is_small { spare >= GRAIN } else { spare > SMALL } {
            let rest = self.blocks.insert(Block {
                size: spare,
                place: block.place + size / GRAIN,
                before: id,
                ..block
            });
            if block.after != NONE {
                self.blocks[block.after].before = rest;
            }
            (self.blocks[id].size, self.blocks[id].after) = (size, rest);
            self.shelve(rest);
        }
        self.blocks[id].is_free = false;
        self.live += self.blocks[id].size;
        BlockId(id)
    }

    fn absorb_next(&mut self, id: u32) {
        let next = self.blocks[id].after;
        let Block { size, after, .. } = self.blocks[next];
        self.blocks[id].size += size;
        self.blocks[id].after = after;
        if after != NONE {
            self.blocks[after].before = id;
        }
        self.blocks.vacant.push(next);
    }

    fn shelve(&mut self, id: u32) {
        let block = &mut self.blocks[id];
        block.is_free = true;
        self.free[usize::from(block.is_small)].insert(fit(block.size, block.place), id);
    }

    fn unshelve(&mut self, id: u32) {
        let block = &self.blocks[id];
        self.free[usize::from(block.is_small)].take_from(fit(block.size, block.place));
    }
}

/// Items by number. A vacant number is used again.
#[derive(Debug)]
struct Slab<T> {
    items: Vec<T>,
    vacant: Vec<u32>,
}

impl<T> Default for Slab<T> {
    fn default() -> Self {
        Self { items: Vec::new(), vacant: Vec::new() }
    }
}

impl<T> Slab<T> {
    fn insert(&mut self, item: T) -> u32 {
        let Some(id) = self.vacant.pop() else {
            self.items.push(item);
            return self.items.len() as u32 - 1;
        };
        self[id] = item;
        id
    }
}

impl<T> std::ops::Index<u32> for Slab<T> {
    type Output = T;

    fn index(&self, id: u32) -> &T {
        &self.items[id as usize]
    }
}

impl<T> std::ops::IndexMut<u32> for Slab<T> {
    fn index_mut(&mut self, id: u32) -> &mut T {
        &mut self.items[id as usize]
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The same rules, kept the slow way: each segment is a list of (size, owner).
    #[derive(Default)]
    struct Model(Vec<(bool, Vec<Piece>)>);
    type Piece = (u64, Option<usize>);

    impl Model {
        fn allocate(&mut self, owner: usize, size: u64) -> (usize, u64) {
            let small = size <= MIB;
            let segments = self.0.iter().enumerate().filter(|(_, segment)| segment.0 == small);
            let blocks = segments.flat_map(|(s, segment)| {
                segment.1.iter().enumerate().map(move |(b, it)| (it, s, b))
            });
            let best = blocks
                .filter(|(it, ..)| it.1.is_none() && it.0 >= size)
                .map(|(it, s, b)| (it.0, s, b))
                .min();
            let (found, s, b) = best.unwrap_or_else(|| {
                self.0.push((small, vec![(segment_size(size), None)]));
                (segment_size(size), self.0.len() - 1, 0)
            });
            let list = &mut self.0[s].1;
            list[b].1 = Some(owner);
            if found - size > if small { 511 } else { MIB } {
                list[b].0 = size;
                list.insert(b + 1, (found - size, None));
            }
            (s, list[..b].iter().map(|it| it.0).sum())
        }

        fn free(&mut self, owner: usize) {
            for (_, list) in &mut self.0 {
                list.iter_mut().filter(|it| it.1 == Some(owner)).for_each(|it| it.1 = None);
                list.dedup_by(|next, it| {
                    (next.1.or(it.1).is_none()).then(|| it.0 += next.0).is_some()
                });
            }
        }

        fn bytes(&self, counts: fn(&Option<usize>) -> bool) -> u64 {
            self.0
                .iter()
                .flat_map(|segment| &segment.1)
                .filter(|it| counts(&it.1))
                .map(|it| it.0)
                .sum()
        }
    }

    #[test]
    fn sizes_follow_pytorchs_rules() {
        assert_eq!([0, 1, 512, 513].map(rounded), [512, 512, 512, 1024].map(Some));
        assert_eq!(rounded(u64::MAX), None);
        let sizes = [512, MIB, MIB + 512, 10 * MIB - 512, 10 * MIB, 10 * MIB + 512];
        assert_eq!(sizes.map(|size| segment_size(size) / MIB), [2, 2, 20, 20, 10, 12]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), ..Default::default() })]

        #[test]
        fn it_places_and_counts_like_the_simple_model(
            steps in prop::collection::vec((0..30usize, prop_oneof![1..4096u64, 1..2 * MIB, 1..30 * MIB]), 1..200),
        ) {
            let (mut blocks, mut model) = (Blocks::default(), Model::default());
            let mut held = [None; 30];
            for (owner, bytes) in steps {
                if let Some(block) = held[owner].take() {
                    blocks.release(block);
                    model.free(owner);
                } else {
                    let size = rounded(bytes).unwrap();
                    let block = blocks.take(size).unwrap_or_else(|| blocks.grow(model.0.len(), size));
                    let (&segment, offset) = blocks.locate(block);
                    prop_assert_eq!((segment, offset), model.allocate(owner, size));
                    held[owner] = Some(block);
                }
                prop_assert_eq!((blocks.live(), blocks.reserved()), (model.bytes(Option::is_some), model.bytes(|_| true)));
            }
            let idle = model.0.iter().filter(|segment| segment.1.iter().all(|it| it.1.is_none())).count();
            prop_assert_eq!(blocks.trim().len(), idle);
            held.into_iter().flatten().for_each(|block| blocks.release(block));
            prop_assert_eq!(blocks.trim().len(), model.0.len() - idle);
            prop_assert_eq!((blocks.live(), blocks.reserved()), (0, 0));
        }
    }
}
