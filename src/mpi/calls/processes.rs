//! Dynamic processes.

use crate::mpi::prelude::*;

/// No job is spawned, so none has a parent.
pub fn comm_get_parent(parent: Out<Comm>) -> Result {
    parent.set(MPI_COMM_NULL)
}

not_offered! {
    fn open_port(info: Info, port_name: TextOut);
    fn close_port(port_name: Text);
    fn comm_accept(port_name: Text, info: Info, root: i32, comm: Comm, newcomm: Out<Comm>);
    fn comm_connect(port_name: Text, info: Info, root: i32, comm: Comm, newcomm: Out<Comm>);
    fn comm_join(fd: i32, intercomm: Out<Comm>);
    fn comm_spawn(command: Text, argv: Out<TextOut>, maxprocs: i32, info: Info, root: i32, comm: Comm,
        intercomm: Out<Comm>, errcodes: Out<i32>);
    fn comm_spawn_multiple(count: i32, commands: Out<TextOut>, argv: Out<Out<TextOut>>, maxprocs: In<i32>,
        info: In<Info>, root: i32, comm: Comm, intercomm: Out<Comm>, errcodes: Out<i32>);
    fn publish_name(service_name: Text, info: Info, port_name: Text);
    fn unpublish_name(service_name: Text, info: Info, port_name: Text);
    fn lookup_name(service_name: Text, info: Info, port_name: TextOut);
}
