//! MPI-IO.

not_offered! {
    fn file_close(file: InOut<File>);
    fn file_delete(filename: Text, info: Info);
    fn file_get_amode(file: File, amode: Out<i32>);
    fn file_get_atomicity(file: File, flag: Out<i32>);
    fn file_get_byte_offset(file: File, offset: Offset, disp: Out<Offset>);
    fn file_get_group(file: File, group: Out<Group>);
    fn file_get_info(file: File, info_used: Out<Info>);
    fn file_get_position(file: File, offset: Out<Offset>);
    fn file_get_position_shared(file: File, offset: Out<Offset>);
    fn file_get_size(file: File, size: Out<Offset>);
    fn file_get_type_extent<W>(file: File, datatype: Datatype, extent: Out<W>);
    fn file_get_view(file: File, disp: Out<Offset>, etype: Out<Datatype>, filetype: Out<Datatype>, datarep: TextOut);
    fn file_iread<N>(file: File, buf: Buffer, count: N, datatype: Datatype, request: Out<Request>);
    fn file_iread_all<N>(file: File, buf: Buffer, count: N, datatype: Datatype, request: Out<Request>);
    fn file_iread_at<N>(file: File, offset: Offset, buf: Buffer, count: N, datatype: Datatype, request: Out<Request>);
    fn file_iread_at_all<N>(file: File, offset: Offset, buf: Buffer, count: N, datatype: Datatype,
        request: Out<Request>);
    fn file_iread_shared<N>(file: File, buf: Buffer, count: N, datatype: Datatype, request: Out<Request>);
    fn file_iwrite<N>(file: File, buf: Input, count: N, datatype: Datatype, request: Out<Request>);
    fn file_iwrite_all<N>(file: File, buf: Input, count: N, datatype: Datatype, request: Out<Request>);
    fn file_iwrite_at<N>(file: File, offset: Offset, buf: Input, count: N, datatype: Datatype, request: Out<Request>);
    fn file_iwrite_at_all<N>(file: File, offset: Offset, buf: Input, count: N, datatype: Datatype,
        request: Out<Request>);
    fn file_iwrite_shared<N>(file: File, buf: Input, count: N, datatype: Datatype, request: Out<Request>);
    fn file_open(comm: Comm, filename: Text, amode: i32, info: Info, file: Out<File>);
    fn file_preallocate(file: File, size: Offset);
    fn file_read<N>(file: File, buf: Buffer, count: N, datatype: Datatype, status: Out<Status>);
    fn file_read_all<N>(file: File, buf: Buffer, count: N, datatype: Datatype, status: Out<Status>);
    fn file_read_all_begin<N>(file: File, buf: Buffer, count: N, datatype: Datatype);
    fn file_read_all_end(file: File, buf: Buffer, status: Out<Status>);
    fn file_read_at<N>(file: File, offset: Offset, buf: Buffer, count: N, datatype: Datatype, status: Out<Status>);
    fn file_read_at_all<N>(file: File, offset: Offset, buf: Buffer, count: N, datatype: Datatype, status: Out<Status>);
    fn file_read_at_all_begin<N>(file: File, offset: Offset, buf: Buffer, count: N, datatype: Datatype);
    fn file_read_at_all_end(file: File, buf: Buffer, status: Out<Status>);
    fn file_read_ordered<N>(file: File, buf: Buffer, count: N, datatype: Datatype, status: Out<Status>);
    fn file_read_ordered_begin<N>(file: File, buf: Buffer, count: N, datatype: Datatype);
    fn file_read_ordered_end(file: File, buf: Buffer, status: Out<Status>);
    fn file_read_shared<N>(file: File, buf: Buffer, count: N, datatype: Datatype, status: Out<Status>);
    fn file_seek(file: File, offset: Offset, whence: i32);
    fn file_seek_shared(file: File, offset: Offset, whence: i32);
    fn file_set_atomicity(file: File, flag: i32);
    fn file_set_info(file: File, info: Info);
    fn file_set_size(file: File, size: Offset);
    fn file_set_view(file: File, disp: Offset, etype: Datatype, filetype: Datatype, datarep: Text, info: Info);
    fn file_sync(file: File);
    fn file_write<N>(file: File, buf: Input, count: N, datatype: Datatype, status: Out<Status>);
    fn file_write_all<N>(file: File, buf: Input, count: N, datatype: Datatype, status: Out<Status>);
    fn file_write_all_begin<N>(file: File, buf: Input, count: N, datatype: Datatype);
    fn file_write_all_end(file: File, buf: Input, status: Out<Status>);
    fn file_write_at<N>(file: File, offset: Offset, buf: Input, count: N, datatype: Datatype, status: Out<Status>);
    fn file_write_at_all<N>(file: File, offset: Offset, buf: Input, count: N, datatype: Datatype, status: Out<Status>);
    fn file_write_at_all_begin<N>(file: File, offset: Offset, buf: Input, count: N, datatype: Datatype);
    fn file_write_at_all_end(file: File, buf: Input, status: Out<Status>);
    fn file_write_ordered<N>(file: File, buf: Input, count: N, datatype: Datatype, status: Out<Status>);
    fn file_write_ordered_begin<N>(file: File, buf: Input, count: N, datatype: Datatype);
    fn file_write_ordered_end(file: File, buf: Input, status: Out<Status>);
    fn file_write_shared<N>(file: File, buf: Input, count: N, datatype: Datatype, status: Out<Status>);
    fn register_datarep(datarep: Text, read_conversion_fn: Callback<DatarepConversionFunction>,
        write_conversion_fn: Callback<DatarepConversionFunction>, dtype_file_extent_fn: Callback<DatarepExtentFunction>,
        extra_state: Buffer);
    fn register_datarep_c(datarep: Text, read_conversion_fn: Callback<DatarepConversionFunctionC>,
        write_conversion_fn: Callback<DatarepConversionFunctionC>,
        dtype_file_extent_fn: Callback<DatarepExtentFunction>, extra_state: Buffer);
}
