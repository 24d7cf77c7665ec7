//! Files: every method of access against a model, what several writers must not lose, and failures.

use std::{fs, os::unix::fs::FileExt, path::PathBuf, sync::Barrier};

use fastrand::Rng;
use partita::{
    ErrorKind, File, Layout, World,
    raw::{
        datatype::{Datatype, Sink, Source},
        io::{self, Creation, Data, Hints, Lent, Mode, Party, Permission, Position},
    },
};

use crate::support::{Job, Path, c_program, in_world, job};

const PATHS: [Path; 4] = [Path::Shm, Path::Tcp, Path::Mixed, Path::Verbs];

/// Runs `test` with a job whose ranks find an empty folder under [`path`], and checks that they leave it empty.
fn with_folder(ranks: u32, test: impl FnOnce(Job)) {
    if crate::support::is_rank() {
        return test(job(ranks));
    }
    let folder = tempfile::tempdir().unwrap();
    test(job(ranks).env("FOLDER", folder.path()));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0, "a file is left behind");
}

fn path(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("FOLDER").unwrap()).join(name)
}

/// Hands the bytes of a closed file to `check` on rank 0, and removes the file.
fn check_and_remove(world: &World, name: &str, check: impl FnOnce(Vec<u8>)) {
    world.barrier().unwrap();
    if world.rank() == 0 {
        check(fs::read(path(name)).unwrap());
        fs::remove_file(path(name)).unwrap();
    }
    world.barrier().unwrap();
}

/// One rank's share of a random access: the runs of a tile, and a range of the view.
struct Share {
    runs: Vec<(usize, isize)>,
    first: usize,
    /// The offset in the file of each byte.
    offsets: Vec<usize>,
}

/// Deals the runs of a tile out to the ranks and, perhaps, to nobody. Returns the extent of a tile too.
fn deal(random: &mut Rng, ranks: usize, displacement: usize) -> (Vec<Share>, usize) {
    let (longest, owners) = ([1, 8, 100, 9000][random.usize(..4)], ranks + random.usize(..2));
    let (is_regular, mut runs, mut extent) = (random.bool(), vec![Vec::new(); ranks + 1], 0);
    for index in 0..random.usize(1..40) {
        let (owner, len) =
            if is_regular { (index % owners, longest) } else { (random.usize(..owners), random.usize(1..=longest)) };
        runs[owner].push((len, extent as isize));
        extent += len;
    }
    let shares = runs.into_iter().take(ranks).map(|runs| {
        let tile = Vec::from_iter(runs.iter().flat_map(|&(len, at)| at as usize..at as usize + len));
        let tiles = if longest > 100 { 1 } else { 8 };
        let (first, len) = (random.usize(..=tile.len()), random.usize(..=tiles * tile.len()));
        let offsets = (first..first + len).map(|at| displacement + at / tile.len() * extent + tile[at % tile.len()]);
        Share { offsets: offsets.collect(), runs, first }
    });
    (shares.collect(), extent)
}

fn transfer(file: &io::File, random: &mut Rng, first: usize, data: Data) -> usize {
    let party = if random.u8(..4) == 0 { Party::Independent } else { Party::Collective };
    // SAFETY: the caller keeps the buffer until this returns.
    let (position, data) = (Position::At(first as u64), Ok(unsafe { Lent::new(data) }));
    match random.bool() {
        true => file.transfer(party, position, data).unwrap(),
        false => file.start(party, position, data, ()).unwrap().wait(file.engine()).into_result().unwrap().bytes,
    }
}

fn random_access(world: &World, file: &io::File, seed: u64) {
    let (mut random, direct) = (Rng::with_seed(seed), fs::File::options().write(true).open(path("model")).unwrap());
    let displacement = random.usize(..5000);
    let (shares, extent) = deal(&mut random, world.size(), displacement);
    let mut hints = Hints::default();
    (hints.aggregators, hints.buffer_size) = (random.u64(1..5), (extent as u64 / 4).max(64) << random.u8(..6));
    hints.set_buffering([None, Some(true), Some(true), Some(false)][random.usize(..4)]);
    let own = &shares[world.rank()];
    let filetype = Datatype::bytes().hindexed(own.runs.clone()).unwrap().resized(0, extent as isize).unwrap();

    let mut model = vec![0xee; random.usize(..displacement + 4 * extent)];
    if world.rank() == 0 {
        direct.set_len(0).and_then(|()| direct.write_all_at(&model, 0)).unwrap();
    }
    file.set_view(Ok((Some(displacement as u64), Datatype::bytes().clone(), filetype)), hints).unwrap();
    let value = |offset: usize| (offset % 199) as u8 + 1;
    for &offset in shares.iter().flat_map(|share| &share.offsets) {
        model.resize(model.len().max(offset + 1), 0);
        model[offset] = value(offset);
    }

    // The buffer has its bytes in a row, or each with a gap behind it.
    let (step, len) = (random.usize(1..=2), own.offsets.len());
    let element = Datatype::bytes().resized(0, step as isize).unwrap();
    let spread =
        |offsets: &[usize]| Vec::from_iter(offsets.iter().flat_map(|&at| [value(at), 0].into_iter().take(step)));
    let data = spread(&own.offsets);
    // SAFETY: `data` has the elements, and outlives the access.
    let source = unsafe { Source::new(data.as_ptr(), len, &element) };
    assert_eq!(transfer(file, &mut random, own.first, Data::Write(source)), len, "seed {seed}");
    world.barrier().unwrap();
    assert!(fs::read(path("model")).unwrap() == model, "seed {seed}: the file differs from the model");
    world.barrier().unwrap();

    let size = if random.bool() { model.len() } else { random.usize(..=model.len()) };
    file.set_size(Ok(size as u64)).unwrap();
    let (mut buffer, found) = (vec![0; data.len()], own.offsets.partition_point(|&offset| offset < size));
    // SAFETY: as above.
    let sink = unsafe { Sink::new(buffer.as_mut_ptr(), len, &element) };
    assert_eq!(transfer(file, &mut random, own.first, Data::Read(sink)), found, "seed {seed}");
    let mut expected = spread(&own.offsets[..found]);
    expected.resize(buffer.len(), 0);
    assert!(buffer == expected, "seed {seed}: the read differs from the model");
    world.barrier().unwrap();
}

#[test]
fn random_views_and_hints_match_a_model() {
    with_folder(3, |job| {
        job.on(&PATHS, || {
            in_world(|world| {
                let mode = Mode { delete_on_close: true, ..Mode::new(Permission::ReadWrite, Creation::Exclusive) };
                let file = io::File::open(world.raw(), Ok((&path("model"), mode, Hints::default()))).unwrap();
                let seeds = std::env::var("FILE_SEEDS").map_or(60, |seeds| seeds.parse().unwrap());
                (0..if Path::in_guest() { 10 } else { seeds }).for_each(|seed| random_access(world, &file, seed));
                file.close().unwrap();
            });
        });
    });
}

/// Each rank brings more strips than an aggregator holds at a time.
#[test]
fn a_domain_with_very_many_runs_is_served_in_batches() {
    const PERIOD: [u8; 6] = [0, 1, 1, 0, 0, 1];
    const BYTES: usize = 3 * 35_000;
    with_folder(2, |job| {
        job.run(|| {
            in_world(|world| {
                let (rank, mut hints) = (world.rank() as u8, Hints::default());
                hints.set_buffering(Some(true));
                let mode = Mode::new(Permission::ReadWrite, Creation::Exclusive);
                let file = io::File::open(world.raw(), Ok((&path("many"), mode, hints))).unwrap();
                let runs = if rank == 0 { [(1, 0), (2, 3)] } else { [(2, 1), (1, 5)] };
                let filetype = Datatype::bytes().hindexed(runs).unwrap().resized(0, 6).unwrap();
                file.set_view(Ok((Some(0), Datatype::bytes().clone(), filetype)), hints).unwrap();
                let (data, mut buffer) = (vec![rank; BYTES], vec![9; BYTES]);
                // SAFETY: both buffers outlive the accesses.
                let both = unsafe {
                    [
                        Data::Write(Source::bytes(data.as_ptr(), BYTES)),
                        Data::Read(Sink::bytes(buffer.as_mut_ptr(), BYTES)),
                    ]
                    .map(|data| Lent::new(data))
                };
                for data in both {
                    assert_eq!(file.transfer(Party::Collective, Position::At(0), Ok(data)).unwrap(), BYTES);
                }
                assert!(buffer == data);
                file.close().unwrap();
                check_and_remove(world, "many", |bytes| assert!(bytes == PERIOD.repeat(BYTES / 3)));
            });
        });
    });
}

/// Rank 0 writes every other word, which it would like to sieve, while rank 1 writes the words between them one by one.
#[test]
fn a_write_with_gaps_loses_nothing_that_is_written_between_them() {
    const WORDS: usize = 4000;
    with_folder(2, |job| {
        job.run(|| {
            in_world(|world| {
                let alone = world.split(world.rank() as u32, 0).unwrap();
                for communicator in [&**world, &alone] {
                    let mut file = File::options().create().open(communicator, path("gaps")).unwrap();
                    let view = match world.rank() {
                        0 => file.view_of(0, &Layout::strided(0, 1, 1, 2).unwrap()),
                        _ => file.view::<u32>(0),
                    };
                    let view = view.unwrap();
                    world.barrier().unwrap();
                    if world.rank() == 1 {
                        (0..WORDS).for_each(|word| view.write_at(2 * word as u64 + 1, &[2]).unwrap());
                    }
                    let finished = world.start_barrier().unwrap();
                    while world.rank() == 0 && {
                        view.write_at(0, &[1; WORDS]).unwrap();
                        !finished.test()
                    } {}
                    finished.wait().unwrap();
                    file.close().unwrap();
                    check_and_remove(world, "gaps", |bytes| {
                        assert!(bytes == bytemuck::cast_slice::<u32, u8>(&[1, 2].repeat(WORDS)), "a word is lost");
                    });
                }
            });
        });
    });
}

#[test]
fn threads_that_write_between_each_other_lose_nothing() {
    with_folder(1, |job| {
        job.run(|| {
            in_world(|world| {
                let start = Barrier::new(3);
                let mut files = [(); 3].map(|()| File::options().create().open(world, path("threads")).unwrap());
                std::thread::scope(|scope| {
                    for (index, file) in files.iter_mut().enumerate() {
                        let (view, start) =
                            (file.view_of(0, &Layout::strided(index, 1, 1, 3).unwrap()).unwrap(), &start);
                        scope.spawn(move || {
                            start.wait();
                            (0..200).for_each(|step| view.write_at(50 * step, &[index as u8 + 1; 50]).unwrap());
                        });
                    }
                });
                files.into_iter().for_each(|file| file.close().unwrap());
                check_and_remove(world, "threads", |bytes| assert!(bytes == [1, 2, 3].repeat(10_000)));
            });
        });
    });
}

#[test]
fn an_atomic_read_sees_one_write_whole() {
    with_folder(2, |job| {
        job.run(|| {
            in_world(|world| {
                let mut file = File::create(world, path("atomic")).unwrap();
                file.set_atomic(true).unwrap();
                let mut view = file.view_of(0, &Layout::strided(0, 1, 1, 2000).unwrap()).unwrap();
                view.write_at_all(0, &[0u32; 100]).unwrap();
                let mut seen = [0; 100];
                for round in 0..100 {
                    view.write_at(0, &[2 * round + world.rank() as u32; 100]).unwrap();
                    assert_eq!(view.read_at(0, &mut seen).unwrap(), 100);
                    assert_eq!(seen, [seen[0]; 100]);
                }
                file.close().unwrap();
                check_and_remove(world, "atomic", |bytes| assert_eq!(bytes.len(), 99 * 8000 + 4));
            });
        });
    });
}

/// The requests and the file are dropped, and the ranks stay out of the library until the data is there.
#[test]
fn nonblocking_writes_end_without_the_program() {
    const WORDS: usize = 100_000;
    with_folder(2, |job| {
        job.on(&PATHS, || {
            in_world(|world| {
                let mut file = File::create(world, path("later")).unwrap();
                let mut view = file.view_of(0, &Layout::strided(world.rank(), 1, 1, 2).unwrap()).unwrap();
                drop(view.start_write_at_all(0, vec![world.rank() as u32 + 1; WORDS]).unwrap());
                drop(view.start_write_at(WORDS as u64, vec![world.rank() as u32 + 1; WORDS / 10]).unwrap());
                drop(file);
                let expected = [1u32, 2].repeat(WORDS + WORDS / 10);
                while fs::read(path("later")).unwrap() != bytemuck::cast_slice::<_, u8>(&expected) {
                    std::thread::sleep(std::time::Duration::from_millis(10));
                }
                check_and_remove(world, "later", drop);
            });
        });
    });
}

/// The domains between the two ends hold nothing, and must cost nothing.
#[test]
fn a_sparse_access_reaches_beyond_4_gib() {
    with_folder(2, |job| {
        job.run(|| {
            in_world(|world| {
                let options = File::options().create_new().collective_buffering(true).buffer_size(16);
                let mut file = options.open(world, path("sparse")).unwrap();
                let mut view = file.view_of(0, &Layout::strided(world.rank(), 1, 1, 5 << 27).unwrap()).unwrap();
                let data = [1, 2, 3].map(|word| 10 * word + world.rank() as u64);
                view.write_at_all(0, &data).unwrap();
                assert_eq!(view.start_read_at_all(0, vec![0; 4]).unwrap().wait().unwrap(), data);
                assert_eq!(file.size().unwrap(), (10 << 30) + 16);
                file.set_size(0).and_then(|()| file.close()).unwrap();
                check_and_remove(world, "sparse", |bytes| assert!(bytes.is_empty()));
            });
        });
    });
}

#[test]
fn a_full_disk_fails_a_collective_write_on_every_rank_and_is_logged_once() {
    let body = || {
        in_world(|world| {
            let options = File::options().write().aggregators(1).collective_buffering(true).buffer_size(4096);
            let mut file = options.open(world, "/dev/full").unwrap();
            let mut view = file.view_of(0, &Layout::strided(world.rank(), 1, 1, 3).unwrap()).unwrap();
            let blocking = view.write_at_all(0, &[7u8; 10_000]).unwrap_err();
            for error in [blocking, view.start_write_at_all(0, vec![7; 10]).unwrap().wait().unwrap_err()] {
                assert_eq!(error.kind(), ErrorKind::NoSpace);
                assert!(error.to_string().contains("\"/dev/full\": No space left"), "{error}");
            }
            file.close().unwrap();
        });
    };
    job(3).inspect_on(&PATHS, body, |outcome| {
        assert_eq!(outcome.assert_success().stderr.matches("\"/dev/full\": No space left").count(), 1, "{outcome}");
    });
}

#[test]
fn a_rank_that_dies_during_collective_writes_fails_them_on_the_others() {
    let body = || {
        let world = partita::init().unwrap();
        let options = File::options().write().collective_buffering(true).buffer_size(256);
        let mut file = options.open(&world, "/dev/null").unwrap();
        let mut view = file.view_of(0, &Layout::strided(world.rank(), 1, 1, 3).unwrap()).unwrap();
        if world.rank() == 1 {
            std::thread::spawn(|| {
                std::thread::sleep(std::time::Duration::from_millis(100));
                rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL)
            });
        }
        let error = std::iter::repeat_with(|| view.write_at_all(0, &[7u8; 20_000])).find_map(Result::err).unwrap();
        println!("{:?}, and close {:?}", error.kind(), file.close().unwrap_err().kind());
    };
    job(3).keep_going().inspect_on(&[Path::Shm, Path::Tcp], body, |outcome| {
        assert_eq!(outcome.stdout.matches("PeerLost, and close PeerLost").count(), 2, "{outcome}");
    });
}

#[test]
fn what_one_rank_gets_wrong_fails_on_all() {
    with_folder(2, |job| {
        job.run(|| {
            in_world(|world| {
                let kind = |result: partita::Result<File>| result.unwrap_err().kind();
                let is_first = world.rank() == 0;
                assert_eq!(kind(File::open(world, path("missing"))), ErrorKind::NotFound);
                let differing = if is_first { File::options() } else { File::options().write() };
                assert_eq!(kind(differing.open(world, path("wrong"))), ErrorKind::Mismatch);
                let mut file = File::create(world, path("wrong")).unwrap();
                assert_eq!(kind(File::options().create_new().open(world, path("wrong"))), ErrorKind::AlreadyExists);
                assert_eq!(
                    kind(File::open(world, path(if is_first { "wrong" } else { "missing" }))),
                    ErrorKind::NotFound
                );
                assert_eq!(file.set_size(world.rank() as u64).unwrap_err().kind(), ErrorKind::Argument);
                assert_eq!(file.view::<()>(0).unwrap_err().kind(), ErrorKind::Datatype);

                let mut view = file.view::<u8>(0).unwrap();
                let too_far = view.write_at_all(if is_first { 0 } else { u64::MAX }, &[1]);
                assert_eq!(too_far.unwrap_err().kind(), ErrorKind::Argument);
                let opposed =
                    if is_first { view.write_at_all(0, &[1]) } else { view.read_at_all(0, &mut [0]).map(drop) };
                assert_eq!(opposed.unwrap_err().kind(), ErrorKind::Mismatch);
                view.write_ordered(&[world.rank() as u8 + 5]).unwrap();
                file.close().unwrap();
                check_and_remove(world, "wrong", |bytes| assert_eq!(bytes, [5, 6]));
            });
        });
    });
}

fn in_c(name: &str, paths: &[Path], check: impl Fn(&str)) {
    let folder = tempfile::tempdir().unwrap();
    c_program(name).env("FOLDER", folder.path()).inspect_on(paths, |outcome| {
        assert_eq!(outcome.assert_success().stdout, "ok\n");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0, "a file is left behind");
        check(&outcome.stderr);
    });
}

#[test]
fn pointers_split_collectives_and_representations_work_from_c() {
    in_c("file_calls", &PATHS, |log| assert!(!log.contains("MPI_File"), "{log}"));
}

#[test]
fn errors_that_a_c_program_ignores_are_logged() {
    in_c("file_errors", &[Path::Shm], |log| {
        let has = |words: [&str; 2]| log.lines().filter(|line| words.iter().all(|word| line.contains(word))).count();
        assert_eq!(has(["the null handle, after MPI_File_open", "missing\": No such file"]), 2, "{log}");
        assert_eq!(has(["limited\"", "File too large"]), 1, "{log}");
        assert_eq!(log.lines().count(), 3, "{log}");
    });
}
