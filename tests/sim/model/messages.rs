//! Messages. Ranks post their receives in the order of the sends, so each must match the send of its own step.

use super::{Player, buffer::pattern, finish};
use crate::harness::random;
use partita::{
    ErrorKind, Result,
    raw::message::{self, Mode},
};

pub fn step(player: &mut Player<'_>) -> Result<()> {
    let (from, to) = (player.any_rank(), player.any_rank());
    for index in 0..player.pick(&[1, 1, 1, 6]) {
        transfer(player, from, to, index)?;
    }
    Ok(())
}

fn transfer(player: &mut Player<'_>, from: usize, to: usize, index: usize) -> Result<()> {
    let (comm, engine, len) = (player.world.raw(), player.engine(), player.any_len());
    let name = 8 * player.step + index;
    // A receive from any rank is only sure of its message if no other has the tag.
    let (source, tag) = player.pick(&[(Some(from), 0), (Some(from), 0), (Some(from), 1), (None, 2 + name as i32)]);
    let send = (comm.rank() == from).then(|| {
        let buffer = player.buffer(len).fill(&pattern(name, len));
        let mode = if random(5) == 0 { Mode::Synchronous } else { Mode::Standard };
        // SAFETY: the buffer is left alone until the request is done.
        Ok((buffer, unsafe { message::send(engine, comm.peer(to)?, comm.envelope(tag)?, &buffer.source(), mode)? }))
    });
    let send = send.transpose()?;
    if comm.rank() == to {
        let wanted = comm.pattern(source, Some(tag).filter(|_| source.is_none() || random(3) > 0))?;
        let room = [len / 2, len + 9].get(random(10) as usize).copied().unwrap_or(len);
        let buffer = player.buffer(room);
        if random(8) == 0 {
            assert_eq!(message::probe(engine, &wanted, true)?.unwrap().bytes, len, "probe for message {name}");
        }
        // SAFETY: as above.
        let request = unsafe {
            match random(8) {
                0 => message::receive_matched(engine, message::take(engine, &wanted, true)?.unwrap(), buffer.sink()),
                _ => message::receive(engine, wanted, buffer.sink())?,
            }
        };
        let check = move || {
            let outcome = finish(engine, &request);
            match outcome.error {
                Some(error) if error.kind() != ErrorKind::Truncated => return Err(error),
                error => assert_eq!(error.is_some(), room < len, "truncation of message {name}"),
            }
            let (status, taken) = (outcome.status, buffer.part(0, len.min(room)));
            assert_eq!((status.source as usize, status.tag, status.bytes), (from, tag, taken.len()));
            taken.assert_holds(&pattern(name, len)[..taken.len()], format_args!("message {name}"));
            taken.poison();
            Ok(())
        };
        // Any loss fails a receive from any rank, and a rank that went on would leave its message unmatched.
        if source.is_none() && player.has_deaths { check()? } else { player.now_or_later(check)? }
    }
    let Some((buffer, request)) = send else { return Ok(()) };
    player.now_or_later(move || finish(engine, &request).into_result().map(|_| buffer.poison()))
}
