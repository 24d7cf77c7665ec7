//! One-sided operations.

not_offered! {
    fn accumulate(origin_addr: Input, origin_count: i32, origin_datatype: Datatype, target_rank: i32, target_disp: isize, target_count: i32, target_datatype: Datatype, op: Op, win: Win);
    fn accumulate_c(origin_addr: Input, origin_count: i64, origin_datatype: Datatype, target_rank: i32, target_disp: isize, target_count: i64, target_datatype: Datatype, op: Op, win: Win);
    fn compare_and_swap(origin_addr: Input, compare_addr: Input, result_addr: Buffer, datatype: Datatype, target_rank: i32, target_disp: isize, win: Win);
    fn fetch_and_op(origin_addr: Input, result_addr: Buffer, datatype: Datatype, target_rank: i32, target_disp: isize, op: Op, win: Win);
    fn get(origin_addr: Buffer, origin_count: i32, origin_datatype: Datatype, target_rank: i32, target_disp: isize, target_count: i32, target_datatype: Datatype, win: Win);
    fn get_c(origin_addr: Buffer, origin_count: i64, origin_datatype: Datatype, target_rank: i32, target_disp: isize, target_count: i64, target_datatype: Datatype, win: Win);
    fn get_accumulate(origin_addr: Input, origin_count: i32, origin_datatype: Datatype, result_addr: Buffer, result_count: i32, result_datatype: Datatype, target_rank: i32, target_disp: isize, target_count: i32, target_datatype: Datatype, op: Op, win: Win);
    fn get_accumulate_c(origin_addr: Input, origin_count: i64, origin_datatype: Datatype, result_addr: Buffer, result_count: i64, result_datatype: Datatype, target_rank: i32, target_disp: isize, target_count: i64, target_datatype: Datatype, op: Op, win: Win);
    fn put(origin_addr: Input, origin_count: i32, origin_datatype: Datatype, target_rank: i32, target_disp: isize, target_count: i32, target_datatype: Datatype, win: Win);
    fn put_c(origin_addr: Input, origin_count: i64, origin_datatype: Datatype, target_rank: i32, target_disp: isize, target_count: i64, target_datatype: Datatype, win: Win);
    fn raccumulate(origin_addr: Input, origin_count: i32, origin_datatype: Datatype, target_rank: i32, target_disp: isize, target_count: i32, target_datatype: Datatype, op: Op, win: Win, request: Out<Request>);
    fn raccumulate_c(origin_addr: Input, origin_count: i64, origin_datatype: Datatype, target_rank: i32, target_disp: isize, target_count: i64, target_datatype: Datatype, op: Op, win: Win, request: Out<Request>);
    fn rget(origin_addr: Buffer, origin_count: i32, origin_datatype: Datatype, target_rank: i32, target_disp: isize, target_count: i32, target_datatype: Datatype, win: Win, request: Out<Request>);
    fn rget_c(origin_addr: Buffer, origin_count: i64, origin_datatype: Datatype, target_rank: i32, target_disp: isize, target_count: i64, target_datatype: Datatype, win: Win, request: Out<Request>);
    fn rget_accumulate(origin_addr: Input, origin_count: i32, origin_datatype: Datatype, result_addr: Buffer, result_count: i32, result_datatype: Datatype, target_rank: i32, target_disp: isize, target_count: i32, target_datatype: Datatype, op: Op, win: Win, request: Out<Request>);
    fn rget_accumulate_c(origin_addr: Input, origin_count: i64, origin_datatype: Datatype, result_addr: Buffer, result_count: i64, result_datatype: Datatype, target_rank: i32, target_disp: isize, target_count: i64, target_datatype: Datatype, op: Op, win: Win, request: Out<Request>);
    fn rput(origin_addr: Input, origin_count: i32, origin_datatype: Datatype, target_rank: i32, target_disp: isize, target_count: i32, target_datatype: Datatype, win: Win, request: Out<Request>);
    fn rput_c(origin_addr: Input, origin_count: i64, origin_datatype: Datatype, target_rank: i32, target_disp: isize, target_count: i64, target_datatype: Datatype, win: Win, request: Out<Request>);
}
