//! Windows.

not_offered! {
    fn win_allocate(size: isize, disp_unit: i32, info: Info, comm: Comm, baseptr: Buffer, win: Out<Win>);
    fn win_allocate_c(size: isize, disp_unit: isize, info: Info, comm: Comm, baseptr: Buffer, win: Out<Win>);
    fn win_allocate_shared(size: isize, disp_unit: i32, info: Info, comm: Comm, baseptr: Buffer, win: Out<Win>);
    fn win_allocate_shared_c(size: isize, disp_unit: isize, info: Info, comm: Comm, baseptr: Buffer, win: Out<Win>);
    fn win_attach(win: Win, base: Buffer, size: isize);
    fn win_complete(win: Win);
    fn win_create(base: Buffer, size: isize, disp_unit: i32, info: Info, comm: Comm, win: Out<Win>);
    fn win_create_c(base: Buffer, size: isize, disp_unit: isize, info: Info, comm: Comm, win: Out<Win>);
    fn win_create_dynamic(info: Info, comm: Comm, win: Out<Win>);
    fn win_detach(win: Win, base: Input);
    fn win_fence(assert: i32, win: Win);
    fn win_flush(rank: i32, win: Win);
    fn win_flush_all(win: Win);
    fn win_flush_local(rank: i32, win: Win);
    fn win_flush_local_all(win: Win);
    fn win_free(win: Out<Win>);
    fn win_get_group(win: Win, group: Out<Group>);
    fn win_get_info(win: Win, info_used: Out<Info>);
    fn win_lock(lock_type: i32, rank: i32, assert: i32, win: Win);
    fn win_lock_all(assert: i32, win: Win);
    fn win_post(group: Group, assert: i32, win: Win);
    fn win_set_info(win: Win, info: Info);
    fn win_shared_query(win: Win, rank: i32, size: Out<isize>, disp_unit: Out<i32>, baseptr: Buffer);
    fn win_shared_query_c(win: Win, rank: i32, size: Out<isize>, disp_unit: Out<isize>, baseptr: Buffer);
    fn win_start(group: Group, assert: i32, win: Win);
    fn win_sync(win: Win);
    fn win_test(win: Win, flag: Out<i32>);
    fn win_unlock(rank: i32, win: Win);
    fn win_unlock_all(win: Win);
    fn win_wait(win: Win);
}
