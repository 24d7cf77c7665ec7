//! A packet in memory, outgoing or incoming, and the pool of buffers for packets.

#![allow(unsafe_code)]

use super::wire::{self, FrameHeader, Header, MAX_PACKET};
use crate::{Result, datatype::copy_bytes, fabric::Local};
use std::{mem::MaybeUninit, ptr::NonNull, slice};

/// The most unused buffers that the pool keeps.
const SPARE: usize = 32;

/// The unused bytes before a packet. Without them a packet starts 16 bytes into a page, and the kernel copies it to a
/// slightly larger offset in another page, behind the provider's header. Such a copy is five times slower on AMD's Zen.
const LEAD: usize = 256;

const HEADER: u32 = size_of::<Header>() as u32;

/// It owns its memory. Unlike a box, it may be moved while the provider or the engine has a pointer into it. It is not
/// initialized, so its pages cost no memory until a packet is long enough to touch them.
struct Buffer(NonNull<[MaybeUninit<u64>]>);

// SAFETY: it owns plain bytes.
unsafe impl Send for Buffer {}

impl Buffer {
    fn new(capacity: usize) -> Self {
        Self(Box::leak(Box::new_uninit_slice((LEAD + capacity) / 8)).into())
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: it was leaked from a box.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

/// A header and frames.
pub struct Packet {
    buffer: Buffer,
    /// The number of initialized bytes.
    len: u32,
    /// Where the next frame to apply begins.
    at: u32,
}

pub struct Buffers {
    spare: Vec<Buffer>,
    capacity: usize,
}

impl Buffers {
    /// A pool for packets of up to `capacity` bytes.
    pub fn new(capacity: usize) -> Self {
        assert!(capacity.is_multiple_of(8) && (HEADER as usize..=MAX_PACKET).contains(&capacity));
        Self { spare: Vec::new(), capacity }
    }

    /// Allocates as many buffers as the pool keeps.
    pub fn fill(&mut self) {
        self.spare.resize_with(SPARE, || Buffer::new(self.capacity));
    }

    /// An empty packet, to receive into.
    #[inline(always)]
    pub fn take(&mut self) -> Packet {
        Packet { buffer: self.spare.pop().unwrap_or_else(|| Buffer::new(self.capacity)), len: 0, at: HEADER }
    }

    /// A packet with a blank header and no frames.
    #[inline(always)]
    pub fn open(&mut self) -> Packet {
        let mut packet = self.take();
        packet.set_header(bytemuck::Zeroable::zeroed());
        packet
    }

    #[inline(always)]
    pub fn give(&mut self, packet: Packet) {
        if self.spare.len() < SPARE {
            self.spare.push(packet.buffer);
        }
    }
}

impl Packet {
    #[inline(always)]
    fn capacity(&self) -> usize {
        self.buffer.0.len() * 8 - LEAD
    }

    #[inline(always)]
    fn start(&self) -> *mut u8 {
        self.buffer.0.as_ptr().cast::<u8>().wrapping_add(LEAD)
    }

    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: `len` bytes behind the lead are initialized.
        unsafe { slice::from_raw_parts(self.start(), self.len as usize) }
    }

    /// The whole buffer, for a receive.
    #[inline(always)]
    pub fn buffer(&mut self) -> Local {
        Local::new(self.start(), self.capacity())
    }

    /// # Safety
    /// The first `len` bytes of [`Packet::buffer`] have been written, or all of it if it is shorter.
    #[inline(always)]
    pub unsafe fn set_len(&mut self, len: usize) {
        self.len = len.min(self.capacity()) as u32;
    }

    /// Replaces the contents with a packet that has arrived elsewhere.
    pub fn fill(&mut self, bytes: &[u8]) {
        assert!(bytes.len() <= self.capacity());
        // SAFETY: the bytes fit.
        unsafe { copy_bytes(bytes.as_ptr(), self.start(), bytes.len()) };
        self.len = bytes.len() as u32;
    }

    #[inline(always)]
    pub fn set_header(&mut self, header: Header) {
        // SAFETY: the buffer is longer than a header.
        unsafe { self.start().cast::<Header>().write_unaligned(header) };
        self.len = self.len.max(HEADER);
    }

    /// Whether a frame of `len` bytes can be appended.
    #[inline(always)]
    pub fn fits(&self, len: usize) -> bool {
        self.len as usize + wire::frame_size(len) <= self.capacity()
    }

    #[inline(always)]
    pub fn append(&mut self, kind: u8, head: &[u8], body: &[u8]) {
        let len = head.len() + body.len();
        assert!(self.fits(len));
        let size = wire::frame_size(len);
        // SAFETY: the frame fits. Its last word is zeroed first, because it holds the padding if there is any.
        unsafe {
            let frame = self.start().add(self.len as usize);
            frame.add(size - 8).cast::<u64>().write_unaligned(0);
            frame.cast::<FrameHeader>().write_unaligned(FrameHeader::new(kind, len));
            let to = frame.add(size_of::<FrameHeader>());
            copy_bytes(head.as_ptr(), to, head.len());
            copy_bytes(body.as_ptr(), to.add(head.len()), body.len());
        }
        self.len += size as u32;
    }

    /// Whether any frame has yet to be applied.
    #[inline(always)]
    pub fn has_frames(&self) -> bool {
        self.at < self.len
    }

    /// The kind and the bytes of the next frame, while it [`Packet::has_frames`].
    #[inline(always)]
    pub fn frame(&self) -> Result<(u8, &[u8])> {
        wire::first_frame(&self.bytes()[self.at as usize..])
    }

    /// Moves past that frame, which has `len` bytes.
    #[inline(always)]
    pub fn skip(&mut self, len: usize) {
        self.at += wire::frame_size(len) as u32;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use wire::MAX_FRAME;

    #[test]
    fn frames_come_back_whole_and_their_padding_holds_nothing_of_an_earlier_packet() {
        let mut buffers = Buffers::new(MAX_PACKET);
        let mut packet = buffers.open();
        (0..2).for_each(|_| packet.append(1, &[], &[0xff; MAX_FRAME]));
        assert!(packet.bytes().len() == MAX_PACKET && !packet.fits(0));
        buffers.give(packet);

        let mut packet = buffers.open();
        let shapes = || (0..20).flat_map(|head| (0..40).map(move |body| (vec![1; head], vec![2; body])));
        shapes().for_each(|(head, body)| packet.append(3, &head, &body));
        assert!(!packet.bytes().contains(&0xff));
        for (head, body) in shapes() {
            let bytes = [head, body].concat();
            assert_eq!(packet.frame().unwrap(), (3, &bytes[..]));
            packet.skip(bytes.len());
        }
        assert!(!packet.has_frames());
    }
}
