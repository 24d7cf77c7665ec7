! The module mpi_f08. It runs on 2 ranks, built for any of the ABIs.
module helpers
  use, intrinsic :: iso_c_binding
  use mpi_f08
  implicit none
contains
  subroutine check(what, holds)
    character(*) :: what
    logical :: holds
    if (holds) return
    print *, 'wrong: ', what
    error stop
  end subroutine

  subroutine digits(invec, inoutvec, len, datatype)
    type(c_ptr), value :: invec, inoutvec
    integer :: len
    type(MPI_Datatype) :: datatype
    integer, pointer :: in(:), inout(:)
    call check('the datatype of an operation', datatype == MPI_INTEGER)
    call c_f_pointer(invec, in, [len])
    call c_f_pointer(inoutvec, inout, [len])
    inout = 10 * in + inout
  end subroutine

  subroutine extent_in_file(datatype, extent, extra_state, ierror)
    type(MPI_Datatype) :: datatype
    integer(MPI_ADDRESS_KIND) :: extent, extra_state
    integer :: ierror
    extent = extra_state
    ierror = MPI_SUCCESS
  end subroutine

  subroutine negate(userbuf, datatype, count, filebuf, position, extra_state, ierror)
    type(c_ptr), value :: userbuf, filebuf
    type(MPI_Datatype) :: datatype
    integer :: count, ierror
    integer(MPI_OFFSET_KIND) :: position
    integer(MPI_ADDRESS_KIND) :: extra_state
    integer, pointer :: user(:), file(:)
    call c_f_pointer(userbuf, user, [position + count])
    call c_f_pointer(filebuf, file, [count])
    file = -user(position + 1:)
    ierror = MPI_SUCCESS
  end subroutine
end module

program f08
  use helpers
  implicit none
  integer :: rank, length, i, key, x(2)
  integer, asynchronous :: a(8), b(8)
  integer, asynchronous :: room(1000)
  integer(MPI_ADDRESS_KIND) :: value
  logical :: flag
  character(MPI_MAX_LIBRARY_VERSION_STRING) :: version
  character(200) :: path
  class(*), allocatable :: anything
  type(c_ptr) :: detached
  type(MPI_Comm) :: copy
  type(MPI_File) :: file
  type(MPI_Op) :: op
  type(MPI_Request) :: requests(2)
  type(MPI_Status) :: statuses(2)

  call MPI_Init()
  call MPI_Get_library_version(version, length)
  call check('the library', version(1:7) == 'Partita')
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)

  call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, key, 0_MPI_ADDRESS_KIND)
  call MPI_Comm_set_attr(MPI_COMM_WORLD, key, 7_MPI_ADDRESS_KIND)
  call MPI_Comm_dup(MPI_COMM_WORLD, copy)
  call MPI_Comm_get_attr(copy, key, value, flag)
  call check('MPI_COMM_DUP_FN', flag .and. value == 7)
  call check('comparing handles', copy /= MPI_COMM_WORLD .and. copy == copy)
  allocate(anything, source=copy)
  call check('a polymorphic handle', storage_size(anything) == storage_size(copy))

  a = [(10 * i + rank, i = 1, 8)]
  b = 0
  if (MPI_SUBARRAYS_SUPPORTED) then
    call MPI_Irecv(b(8:2:-2), 4, MPI_INTEGER, 1 - rank, 3, copy, requests(1))
    call MPI_Isend(a(1:8:2), 4, MPI_INTEGER, 1 - rank, 3, copy, requests(2))
    call MPI_Waitall(count=2, array_of_requests=requests, array_of_statuses=statuses)
    call check('sections', all(b == [0, 71, 0, 51, 0, 31, 0, 11] - [0, 1, 0, 1, 0, 1, 0, 1] * rank))
  else
    call MPI_Sendrecv(a, 4, MPI_INTEGER, 1 - rank, 3, b, 4, MPI_INTEGER, 1 - rank, 3, copy, statuses(1))
  end if
  call MPI_Get_count(statuses(1), MPI_INTEGER, length)
  call check('a status', length == 4 .and. statuses(1)%MPI_SOURCE == 1 - rank .and. statuses(1)%MPI_TAG == 3)

  call MPI_Op_create(digits, .false., op)
  x = rank + 1
  call MPI_Allreduce(MPI_IN_PLACE, x, 2, MPI_INTEGER, op, copy)
  call check("a user's operation", all(x == 12))

  call MPI_Buffer_attach(room, 4000)
  call MPI_Buffer_detach(detached, length)
  call MPI_Get_address(room, value)
  call check('MPI_Buffer_detach', transfer(detached, value) == value .and. length == 4000)

  ! What is written is negated, and what is read is not converted.
  call get_command_argument(0, path)
  call MPI_Register_datarep('negated', MPI_CONVERSION_FN_NULL, negate, extent_in_file, 4_MPI_ADDRESS_KIND)
  call MPI_File_open(copy, trim(path) // '.data', MPI_MODE_CREATE + MPI_MODE_RDWR, MPI_INFO_NULL, file)
  call MPI_File_set_view(file, 8_MPI_OFFSET_KIND * rank, MPI_INTEGER, MPI_INTEGER, 'negated', MPI_INFO_NULL)
  call MPI_File_write(file, a, 2, MPI_INTEGER, MPI_STATUS_IGNORE)
  call MPI_File_read_at(file, 0_MPI_OFFSET_KIND, x, 2, MPI_INTEGER, MPI_STATUS_IGNORE)
  call check('a data representation', all(x == -a(1:2)))
  call MPI_File_close(file)
  call check('MPI_File_close', file == MPI_FILE_NULL)

  call MPI_Finalize()
  print '(a)', 'ok'
end program
