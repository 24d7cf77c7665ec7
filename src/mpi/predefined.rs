//! The predefined handles, addresses and callbacks, with the values that MPI 5.0 gives them in its standard ABI.
//!
//! `mpi.h` is generated from this file, with each doc comment as the title of a section.

use super::{arguments::*, callbacks::*, handle::*, status::Status};

/// Operations
pub const MPI_OP_NULL: Op = Op::at(0x20);
pub const MPI_SUM: Op = Op::at(0x21);
pub const MPI_MIN: Op = Op::at(0x22);
pub const MPI_MAX: Op = Op::at(0x23);
pub const MPI_PROD: Op = Op::at(0x24);
pub const MPI_BAND: Op = Op::at(0x28);
pub const MPI_BOR: Op = Op::at(0x29);
pub const MPI_BXOR: Op = Op::at(0x2a);
pub const MPI_LAND: Op = Op::at(0x30);
pub const MPI_LOR: Op = Op::at(0x31);
pub const MPI_LXOR: Op = Op::at(0x32);
pub const MPI_MINLOC: Op = Op::at(0x38);
pub const MPI_MAXLOC: Op = Op::at(0x39);
pub const MPI_REPLACE: Op = Op::at(0x3c);
pub const MPI_NO_OP: Op = Op::at(0x3d);

/// Predefined handles
pub const MPI_COMM_NULL: Comm = Comm::at(0x100);
pub const MPI_COMM_WORLD: Comm = Comm::at(0x101);
pub const MPI_COMM_SELF: Comm = Comm::at(0x102);
pub const MPI_GROUP_NULL: Group = Group::at(0x108);
pub const MPI_GROUP_EMPTY: Group = Group::at(0x109);
pub const MPI_WIN_NULL: Win = Win::at(0x110);
pub const MPI_FILE_NULL: File = File::at(0x118);
pub const MPI_SESSION_NULL: Session = Session::at(0x120);
pub const MPI_MESSAGE_NULL: Message = Message::at(0x128);
pub const MPI_MESSAGE_NO_PROC: Message = Message::at(0x129);
pub const MPI_INFO_NULL: Info = Info::at(0x130);
pub const MPI_INFO_ENV: Info = Info::at(0x131);
pub const MPI_ERRHANDLER_NULL: Errhandler = Errhandler::at(0x140);
pub const MPI_ERRORS_ARE_FATAL: Errhandler = Errhandler::at(0x141);
pub const MPI_ERRORS_ABORT: Errhandler = Errhandler::at(0x142);
pub const MPI_ERRORS_RETURN: Errhandler = Errhandler::at(0x143);
pub const MPI_REQUEST_NULL: Request = Request::at(0x180);

/// Datatypes
pub const MPI_DATATYPE_NULL: Datatype = Datatype::at(0x200);
pub const MPI_AINT: Datatype = Datatype::at(0x201);
pub const MPI_COUNT: Datatype = Datatype::at(0x202);
pub const MPI_OFFSET: Datatype = Datatype::at(0x203);
pub const MPI_PACKED: Datatype = Datatype::at(0x207);
pub const MPI_SHORT: Datatype = Datatype::at(0x208);
pub const MPI_INT: Datatype = Datatype::at(0x209);
pub const MPI_LONG: Datatype = Datatype::at(0x20a);
pub const MPI_LONG_LONG: Datatype = Datatype::at(0x20b);
pub const MPI_LONG_LONG_INT: Datatype = MPI_LONG_LONG;
pub const MPI_UNSIGNED_SHORT: Datatype = Datatype::at(0x20c);
pub const MPI_UNSIGNED: Datatype = Datatype::at(0x20d);
pub const MPI_UNSIGNED_LONG: Datatype = Datatype::at(0x20e);
pub const MPI_UNSIGNED_LONG_LONG: Datatype = Datatype::at(0x20f);
pub const MPI_FLOAT: Datatype = Datatype::at(0x210);
pub const MPI_C_FLOAT_COMPLEX: Datatype = Datatype::at(0x212);
pub const MPI_C_COMPLEX: Datatype = MPI_C_FLOAT_COMPLEX;
pub const MPI_CXX_FLOAT_COMPLEX: Datatype = Datatype::at(0x213);
pub const MPI_DOUBLE: Datatype = Datatype::at(0x214);
pub const MPI_C_DOUBLE_COMPLEX: Datatype = Datatype::at(0x216);
pub const MPI_CXX_DOUBLE_COMPLEX: Datatype = Datatype::at(0x217);
pub const MPI_LOGICAL: Datatype = Datatype::at(0x218);
pub const MPI_INTEGER: Datatype = Datatype::at(0x219);
pub const MPI_REAL: Datatype = Datatype::at(0x21a);
pub const MPI_COMPLEX: Datatype = Datatype::at(0x21b);
pub const MPI_DOUBLE_PRECISION: Datatype = Datatype::at(0x21c);
pub const MPI_DOUBLE_COMPLEX: Datatype = Datatype::at(0x21d);
pub const MPI_CHARACTER: Datatype = Datatype::at(0x21e);
pub const MPI_LONG_DOUBLE: Datatype = Datatype::at(0x220);
pub const MPI_C_LONG_DOUBLE_COMPLEX: Datatype = Datatype::at(0x224);
pub const MPI_CXX_LONG_DOUBLE_COMPLEX: Datatype = Datatype::at(0x225);
pub const MPI_FLOAT_INT: Datatype = Datatype::at(0x228);
pub const MPI_DOUBLE_INT: Datatype = Datatype::at(0x229);
pub const MPI_LONG_INT: Datatype = Datatype::at(0x22a);
pub const MPI_2INT: Datatype = Datatype::at(0x22b);
pub const MPI_SHORT_INT: Datatype = Datatype::at(0x22c);
pub const MPI_LONG_DOUBLE_INT: Datatype = Datatype::at(0x22d);
pub const MPI_2REAL: Datatype = Datatype::at(0x230);
pub const MPI_2DOUBLE_PRECISION: Datatype = Datatype::at(0x231);
pub const MPI_2INTEGER: Datatype = Datatype::at(0x232);
pub const MPI_C_BOOL: Datatype = Datatype::at(0x238);
pub const MPI_CXX_BOOL: Datatype = Datatype::at(0x239);
pub const MPI_WCHAR: Datatype = Datatype::at(0x23c);
pub const MPI_INT8_T: Datatype = Datatype::at(0x240);
pub const MPI_UINT8_T: Datatype = Datatype::at(0x241);
pub const MPI_CHAR: Datatype = Datatype::at(0x243);
pub const MPI_SIGNED_CHAR: Datatype = Datatype::at(0x244);
pub const MPI_UNSIGNED_CHAR: Datatype = Datatype::at(0x245);
pub const MPI_BYTE: Datatype = Datatype::at(0x247);
pub const MPI_INT16_T: Datatype = Datatype::at(0x248);
pub const MPI_UINT16_T: Datatype = Datatype::at(0x249);
pub const MPI_INT32_T: Datatype = Datatype::at(0x250);
pub const MPI_UINT32_T: Datatype = Datatype::at(0x251);
pub const MPI_INT64_T: Datatype = Datatype::at(0x258);
pub const MPI_UINT64_T: Datatype = Datatype::at(0x259);
pub const MPI_LOGICAL1: Datatype = Datatype::at(0x2c0);
pub const MPI_INTEGER1: Datatype = Datatype::at(0x2c1);
pub const MPI_LOGICAL2: Datatype = Datatype::at(0x2c8);
pub const MPI_INTEGER2: Datatype = Datatype::at(0x2c9);
pub const MPI_REAL2: Datatype = Datatype::at(0x2ca);
pub const MPI_LOGICAL4: Datatype = Datatype::at(0x2d0);
pub const MPI_INTEGER4: Datatype = Datatype::at(0x2d1);
pub const MPI_REAL4: Datatype = Datatype::at(0x2d2);
pub const MPI_COMPLEX4: Datatype = Datatype::at(0x2d3);
pub const MPI_LOGICAL8: Datatype = Datatype::at(0x2d8);
pub const MPI_INTEGER8: Datatype = Datatype::at(0x2d9);
pub const MPI_REAL8: Datatype = Datatype::at(0x2da);
pub const MPI_COMPLEX8: Datatype = Datatype::at(0x2db);
pub const MPI_LOGICAL16: Datatype = Datatype::at(0x2e0);
pub const MPI_INTEGER16: Datatype = Datatype::at(0x2e1);
pub const MPI_REAL16: Datatype = Datatype::at(0x2e2);
pub const MPI_COMPLEX16: Datatype = Datatype::at(0x2e3);
pub const MPI_COMPLEX32: Datatype = Datatype::at(0x2eb);

/// Addresses with a special meaning
pub const MPI_BOTTOM: Buffer = Buffer::at(0);
pub const MPI_IN_PLACE: Buffer = Buffer::at(1);
pub const MPI_BUFFER_AUTOMATIC: Buffer = Buffer::at(2);
pub const MPI_ARGV_NULL: Out<TextOut> = Out::at(0);
pub const MPI_ARGVS_NULL: Out<Out<TextOut>> = Out::at(0);
pub const MPI_ERRCODES_IGNORE: Out<i32> = Out::at(0);
pub const MPI_STATUS_IGNORE: Out<Status> = Out::at(0);
pub const MPI_STATUSES_IGNORE: Out<Status> = Out::at(0);
pub const MPI_UNWEIGHTED: Out<i32> = Out::at(10);
pub const MPI_WEIGHTS_EMPTY: Out<i32> = Out::at(11);

/// Predefined callbacks
pub const MPI_NULL_COPY_FN: Callback<CopyFunction> = Callback::Predefined(0);
pub const MPI_DUP_FN: Callback<CopyFunction> = Callback::Predefined(1);
pub const MPI_NULL_DELETE_FN: Callback<DeleteFunction> = Callback::Predefined(0);
pub const MPI_COMM_NULL_COPY_FN: Callback<CommCopyAttrFunction> = Callback::Predefined(0);
pub const MPI_COMM_DUP_FN: Callback<CommCopyAttrFunction> = Callback::Predefined(1);
pub const MPI_COMM_NULL_DELETE_FN: Callback<CommDeleteAttrFunction> = Callback::Predefined(0);
pub const MPI_TYPE_NULL_COPY_FN: Callback<TypeCopyAttrFunction> = Callback::Predefined(0);
pub const MPI_TYPE_DUP_FN: Callback<TypeCopyAttrFunction> = Callback::Predefined(1);
pub const MPI_TYPE_NULL_DELETE_FN: Callback<TypeDeleteAttrFunction> = Callback::Predefined(0);
pub const MPI_WIN_NULL_COPY_FN: Callback<WinCopyAttrFunction> = Callback::Predefined(0);
pub const MPI_WIN_DUP_FN: Callback<WinCopyAttrFunction> = Callback::Predefined(1);
pub const MPI_WIN_NULL_DELETE_FN: Callback<WinDeleteAttrFunction> = Callback::Predefined(0);
pub const MPI_CONVERSION_FN_NULL: Callback<DatarepConversionFunction> = Callback::Predefined(0);
pub const MPI_CONVERSION_FN_NULL_C: Callback<DatarepConversionFunctionC> = Callback::Predefined(0);

/// Handles of the tool interface
pub const MPI_T_ENUM_NULL: TEnum = TEnum::at(0);
pub const MPI_T_CVAR_HANDLE_NULL: TCvarHandle = TCvarHandle::at(0);
pub const MPI_T_PVAR_SESSION_NULL: TPvarSession = TPvarSession::at(0);
pub const MPI_T_PVAR_HANDLE_NULL: TPvarHandle = TPvarHandle::at(0);
pub const MPI_T_PVAR_ALL_HANDLES: TPvarHandle = TPvarHandle::at(1);
