//! Partitioned transfers. Each end moves on by itself, so a sender may run rounds ahead, or a receiver start early.

use super::{
    Player,
    buffer::{Buffer, pattern},
    finish_round,
};
use crate::harness::{dawdle, random, threads};
use partita::{
    Result,
    raw::partitioned::{Next, Receive, Send},
};

#[derive(Default)]
pub struct Channels<'a>(Vec<Channel<'a>>);

struct Channel<'a> {
    /// The step that made it.
    name: usize,
    bytes: usize,
    /// The sender's partitions, and the receiver's.
    partitions: [usize; 2],
    /// The rounds that each end has started.
    started: [u64; 2],
    /// What the sender has yet to mark in its round.
    unmarked: Vec<usize>,
    /// The rounds that a sender can finish before their receive starts.
    lead: u64,
    send: Option<(Send, Buffer<'a>)>,
    receive: Option<(Receive, Buffer<'a>)>,
}

impl<'a> Channels<'a> {
    pub fn step(&mut self, player: &mut Player<'a>) -> Result<()> {
        if self.0.is_empty() || self.0.len() < 3 && player.script.u8(..8) == 0 {
            self.0.push(Channel::open(player)?);
        }
        let index = player.script.usize(..self.0.len());
        if player.script.u8(..16) == 0 {
            return self.close_one(player, index);
        }
        (0..player.pick(&[1, 3, 3, 40])).try_for_each(|_| self.0[index].step(player))
    }

    pub fn close(&mut self, player: &mut Player<'a>) -> Result<()> {
        (0..self.0.len()).try_for_each(|_| self.close_one(player, 0))
    }

    fn close_one(&mut self, player: &mut Player<'a>, index: usize) -> Result<()> {
        let channel = &mut self.0[index];
        while channel.started[0] != channel.started[1] || !channel.unmarked.is_empty() {
            channel.step(player)?;
        }
        channel.finish_receive()?;
        channel.finish_send()?;
        self.0.remove(index);
        Ok(())
    }
}

impl<'a> Channel<'a> {
    fn open(player: &mut Player<'a>) -> Result<Self> {
        let (from, to, tag) = (player.any_rank(), player.any_rank(), player.script.i32(0..2));
        let sent = player.pick(&[1, 1, 2, 3, 4, 8, 70]);
        let partitions = [sent, player.pick(&[sent, sent, 1, 2, 5])];
        let unit = if partitions[1] == sent { sent } else { sent * partitions[1] };
        let bytes = (player.any_len() / 2).next_multiple_of(unit);
        let comm = player.world.raw();
        let buffer = |rank| (comm.rank() == rank).then(|| player.buffer(bytes));
        // SAFETY: the buffers outlive the job, and are used only as the rounds allow.
        let (send, receive) = unsafe {
            (
                buffer(from).map(|b| Send::new(comm, Some(to), tag, b.source(), partitions[0]).map(|r| (r, b))),
                buffer(to).map(|b| Receive::new(comm, Some(from), tag, b.sink(), partitions[1]).map(|r| (r, b))),
            )
        };
        let limit = player.engine().settings().partitioned.slot_limit.map_or(4 << 10, |limit| limit.0);
        let lead = if bytes <= limit { 2 } else { 0 };
        let (name, send, receive) = (player.step, send.transpose()?, receive.transpose()?);
        Ok(Self { name, bytes, partitions, started: [0; 2], unmarked: Vec::new(), lead, send, receive })
    }

    fn data(&self, round: u64) -> Vec<u8> {
        pattern((self.name, round), self.bytes)
    }

    fn step(&mut self, player: &mut Player<'a>) -> Result<()> {
        let [sent, received] = self.started;
        let last_marked = sent - u64::from(!self.unmarked.is_empty());
        match player.script.u8(..5) {
            0 | 1 if received <= last_marked => self.start_receive(),
            2 if received == sent && sent > 0 => self.expect_arrivals(),
            _ if !self.unmarked.is_empty() => {
                let kept = player.script.usize(..self.unmarked.len()) * usize::from(player.script.bool());
                let marked = self.unmarked.split_off(kept);
                self.mark(marked)
            }
            _ if sent <= received + self.lead => {
                self.unmarked = (0..self.partitions[0]).collect();
                if player.script.bool() {
                    player.script.shuffle(&mut self.unmarked);
                }
                self.start_send()
            }
            _ => Ok(()),
        }
    }

    fn finish_send(&self) -> Result<()> {
        let Some((send, buffer)) = &self.send else { return Ok(()) };
        finish_round(send.engine(), send.completion()).map(|()| buffer.poison())
    }

    fn start_send(&mut self) -> Result<()> {
        self.finish_send()?;
        self.started[0] += 1;
        // SAFETY: no other thread uses the request.
        self.send.as_ref().map_or(Ok(()), |(send, _)| unsafe { send.start() })
    }

    fn mark(&self, list: Vec<usize>) -> Result<()> {
        let Some((send, buffer)) = &self.send else { return Ok(()) };
        let (data, size) = (self.data(self.started[0]), self.bytes / self.partitions[0]);
        let fill = |at: usize| _ = buffer.part(at * size, size).fill(&data[at * size..][..size]);
        let mark = |&at: &usize| {
            fill(at);
            send.ready(at)
        };
        match random(6) {
            0 => threads(list.chunks(list.len().div_ceil(3)), |some| {
                dawdle();
                some.iter().try_for_each(mark).unwrap();
            }),
            1 => {
                list.iter().copied().for_each(fill);
                send.ready_list(list.iter().copied())?;
            }
            2 => {
                let flags = send.flags()?;
                for &at in &list {
                    fill(at);
                    flags[at].store(send.round(), std::sync::atomic::Ordering::Release);
                }
            }
            _ => list.iter().try_for_each(mark)?,
        }
        Ok(())
    }

    fn finish_receive(&self) -> Result<()> {
        let (Some((receive, buffer)), round @ 1..) = (&self.receive, self.started[1]) else { return Ok(()) };
        if random(4) == 0 {
            let mut handed = Vec::new();
            while let Next::Partition(partition) = receive.next(true)? {
                self.check(*buffer, partition, &self.data(round));
                handed.push(partition);
            }
            handed.sort_unstable();
            assert!(handed.iter().copied().eq(0..self.partitions[1]), "each partition comes once, not {handed:?}");
        }
        finish_round(receive.engine(), receive.completion())?;
        buffer.assert_holds(&self.data(round), format_args!("round {round} of partitioned transfer {}", self.name));
        buffer.poison();
        Ok(())
    }

    fn start_receive(&mut self) -> Result<()> {
        self.finish_receive()?;
        self.started[1] += 1;
        let Some((receive, buffer)) = &self.receive else { return Ok(()) };
        dawdle();
        assert!(buffer.is_poisoned(), "partitioned transfer {} wrote its buffer before the start", self.name);
        // SAFETY: no other thread uses the request.
        unsafe { receive.start() }
    }

    fn check(&self, buffer: Buffer<'_>, partition: usize, data: &[u8]) {
        let (name, size) = (self.name, self.bytes / self.partitions[1]);
        let what = format_args!("partition {partition} of partitioned transfer {name}");
        buffer.part(partition * size, size).assert_holds(&data[partition * size..][..size], what);
    }

    /// What is marked arrives without another call by the sender, and whatever has arrived is whole.
    fn expect_arrivals(&self) -> Result<()> {
        let Some((receive, buffer)) = &self.receive else { return Ok(()) };
        let ([sent, own], data) = (self.partitions, self.data(self.started[1]));
        for partition in 0..own {
            let overlap = partition * sent / own..((partition + 1) * sent).div_ceil(own);
            let is_due = !self.unmarked.iter().any(|unmarked| overlap.contains(unmarked));
            while is_due && !receive.arrived(partition)? {}
            if is_due || partition < 3 && receive.arrived(partition)? {
                self.check(*buffer, partition, &data);
            }
        }
        Ok(())
    }
}
