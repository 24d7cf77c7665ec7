//! What the compiler must refuse. Each rule is two doctests: a function that compiles, and the same with one more
//! statement, which alone can be why it does not.

macro_rules! rule {
    ($name:ident, $code:literal, ($($parameters:tt)*) { $($before:tt)* } refuses { $($wrong:tt)* } $({ $($after:tt)* })?) => {
        #[doc = rule!(@test "no_run", ($($parameters)*) $($before)* $($($after)*)?)]
        #[doc = rule!(@test concat!("compile_fail,", $code), ($($parameters)*) $($before)* $($wrong)* $($($after)*)?)]
        mod $name {}
    };
    (@test $kind:expr, $parameters:tt $($body:tt)*) => {
        concat!(
            "```", $kind, "\n",
            "use partita::*;\n",
            stringify!(fn rule $parameters -> Result<()> { $($body)* Ok(()) }),
            "\n```",
        )
    };
}

rule!(a_marked_partition_is_out_of_reach, "E0382", (mut partition: Partition<u8>) {
    partition[0] = 1;
    partition.ready();
} refuses { partition[0] = 2; });

rule!(a_partition_has_one_token, "E0599", (partition: Partition<u8>) {} refuses { partition.clone().ready(); } {
    partition.ready();
});

rule!(a_flagged_partition_has_no_token, "E0382", (partition: Partition<u8>) {
    partition.into_flagged()?;
} refuses { partition.ready(); });

rule!(a_flagged_partition_is_written_only_unsafely, "E0133", (flagged: FlaggedPartition<u8>) {} refuses {
    (*flagged.data)[0] = 1;
});

rule!(received_data_is_gone_at_the_next_start, "E0499", (mut receive: PartitionedReceive<u8>) {
    let data = receive.start()?.arrived(0)?;
} refuses { receive.start()?; } { dbg!(data); });

rule!(received_data_is_gone_with_its_request, "E0505", (mut receive: PartitionedReceive<u8>) {
    let data = receive.start()?.wait()?;
} refuses { drop(receive); } { dbg!(data); });

rule!(received_data_is_read_only, "E0594", (round: Round<'_, u8>) {
    let data = round.wait()?;
} refuses { data[0] = 1; });

rule!(a_marked_contribution_is_out_of_reach, "E0382", (mut bucket: Contribution<f32>) {
    bucket.ready();
} refuses { bucket[0] = 1.0; });

rule!(a_reduced_partition_is_gone_at_the_next_start, "E0502", (mut sum: PartitionedCollective<f32>) {
    let result = sum.arrived(0)?;
} refuses { sum.start()?; } { dbg!(result); });

rule!(a_request_owns_its_buffer, "E0382", (world: World, mut buffer: Vec<u8>) {
    let request = world.start_receive(buffer, 0, 0)?;
} refuses { buffer.clear(); });

rule!(a_plan_lends_its_buffer_only_between_rounds, "E0499", (mut plan: Plan<u8>) {
    let data = plan.wait()?;
} refuses { plan.start()?; } { data[0] = 1; });

rule!(any_bytes_must_make_an_element, "E0277", (world: World) {
    world.receive(&mut [0u8], 0, 0)?;
} refuses { world.receive(&mut [false], 0, 0)?; });

rule!(an_element_holds_no_pointer, "E0277", (world: World) {
    Window::<usize>::allocate(&world, 1)?;
} refuses { let _ = Window::from_vec(&world, vec![&1u8]); });

rule!(a_window_is_no_slice, "E0608", (window: Window<u8>) {
    window.read(&mut [0], 0)?;
} refuses { window[0]; });

rule!(a_window_outlasts_its_lock, "E0505", (window: Window<u8>) {
    let lock = window.lock_all()?;
} refuses { window.free()?; } { lock.unlock()?; });

rule!(a_reduction_borrows_nothing, "E0597", (factor: u8) {
    let borrowed = &factor;
    Reduction::new(move |a: u8, b| a + factor * b);
} refuses { Reduction::new(move |a: u8, b| a + *borrowed * b); });

rule!(a_reduction_may_run_on_another_thread, "E0277", (calls: &'static std::cell::Cell<u8>) {
    Reduction::new(|a: u8, b| a + b);
} refuses { Reduction::new(move |a: u8, b| a + b + calls.get()); });

rule!(a_rank_that_has_left_makes_no_call, "E0382", (world: World) {
    world.finalize()?;
} refuses { world.barrier()?; });

rule!(a_scope_keeps_its_buffer_though_the_handle_is_forgotten, "E0503", (world: World, mut buffer: [u8; 1]) {
    world.scope(|scope| scope.receive(&mut buffer, 0, 0).map(std::mem::forget))?;
} refuses {
    world.scope(|scope| { scope.receive(&mut buffer, 0, 0).map(std::mem::forget)?; Ok(buffer[0]) })?;
});

rule!(a_scope_borrows_nothing_that_ends_before_it, "E0597", (world: World, data: Vec<u8>) {
    world.scope(|scope| scope.send(&data, 0, 0).map(drop))?;
} refuses { world.scope(|scope| { let copy = data.clone(); scope.send(&copy, 0, 0).map(drop) })?; });

rule!(no_operation_leaves_its_scope, "E0521", (world: World, data: Vec<u8>) {
    let mut kept: Vec<Scoped<&Vec<u8>>> = Vec::new();
} refuses { world.scope(|scope| scope.send(&data, 0, 0).map(|send| kept.push(send)))?; });

rule!(a_missing_neighbour_is_no_wildcard, "E0277", (line: Grid<1>) {
    let (west, _) = line.shift(0, 1);
    line.receive(&mut [0u8], Any, Any)?;
    line.receive(&mut [0u8], None, None)?;
} refuses { line.receive(&mut [0u8], west, 0)?; });

rule!(an_array_is_out_of_reach_during_its_exchange, "E0502", (halo: Halo<u8>, mut array: Vec<u8>) {
    halo.exchange_while(&mut array, |interior| interior[0])?;
} refuses { halo.exchange_while(&mut array, |_| array[0])?; });

rule!(a_windows_slice_ends_with_its_fence, "E0521", (mut window: Window<u8>, kept: &mut Vec<&[u8]>) {
    window.fence_with(|own| own[0])?;
} refuses { window.fence_with(|own| kept.push(own))?; });

rule!(a_window_is_not_accessed_while_it_is_a_slice, "E0502", (mut window: Window<u8>) {
    window.fence_with(|own| own[0])?;
} refuses { window.fence_with(|_| window.put(&[1], 0, 0))?; });

rule!(floats_have_no_bits_to_reduce, "E0599", () {
    Reduction::<u32>::bit_or();
} refuses { Reduction::<f32>::bit_or(); });
