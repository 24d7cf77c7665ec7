! The module mpi, together with the C of module.c. It runs on 2 ranks, built for any of the ABIs.
module helpers
  use mpi
  implicit none
  integer(MPI_ADDRESS_KIND) :: deleted = 0
contains
  subroutine check(what, holds)
    character(*) :: what
    logical :: holds
    if (holds) return
    print *, 'wrong: ', what
    error stop
  end subroutine

  subroutine add_state(comm, key, state, in, out, flag, e)
    integer :: comm, key, e
    integer(MPI_ADDRESS_KIND) :: state, in, out
    logical :: flag
    call check('the communicator of a callback', comm == MPI_COMM_WORLD)
    out = in + state
    flag = .true.
    e = MPI_SUCCESS
  end subroutine

  subroutine note_deleted(comm, key, value, state, e)
    integer :: comm, key, e
    integer(MPI_ADDRESS_KIND) :: value, state
    deleted = value
    e = MPI_SUCCESS
  end subroutine

  subroutine query(state, status, e)
    integer(MPI_ADDRESS_KIND) :: state
    integer :: status(MPI_STATUS_SIZE), e
    status(MPI_TAG) = int(state)
    call MPI_Status_set_elements(status, MPI_INTEGER, 3, e)
  end subroutine

  subroutine release(state, e)
    integer(MPI_ADDRESS_KIND) :: state
    integer :: e
    e = MPI_SUCCESS
  end subroutine
end module

program module
  use, intrinsic :: iso_c_binding
  use helpers
  implicit none
  interface
    integer(c_intptr_t) function read_in_c(comm, key) bind(C)
      import
      integer(c_int), value :: comm, key
    end function
    subroutine set_in_c(comm, key, address) bind(C)
      import
      integer(c_int), value :: comm, key
      integer(c_intptr_t), value :: address
    end subroutine
    integer(c_int) function tag_in_c(status) bind(C)
      import
      integer(c_int) :: status(*)
    end function
  end interface
  integer(MPI_ADDRESS_KIND), parameter :: large = 2_MPI_ADDRESS_KIND**40
  integer :: e, rank, length, key, copy, request, win, ring, count, i, status(MPI_STATUS_SIZE)
  integer :: sent(2), got(2), requests(40), indices(40), many(40), done, ends(1)
  integer(MPI_ADDRESS_KIND) :: value
  integer, pointer :: memory(:)
  logical :: flag, periods(1)
  character(MPI_MAX_LIBRARY_VERSION_STRING) :: version
  type(c_ptr) :: base

  call MPI_Init(e)
  call MPI_Get_library_version(version, length, e)
  call check('the library', version(1:7) == 'Partita')
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, e)
  call MPI_Sizeof(1d0, length, e)
  call check('MPI_Sizeof', length == 8)

  call MPI_Comm_create_keyval(add_state, note_deleted, key, 5_MPI_ADDRESS_KIND, e)
  call MPI_Comm_set_attr(MPI_COMM_WORLD, key, large, e)
  call MPI_Comm_dup(MPI_COMM_WORLD, copy, e)
  call check('a copied attribute, in C', read_in_c(copy, key) == large + 5)
  call set_in_c(copy, key, 4096_c_intptr_t)
  call check('a deleted attribute', deleted == large + 5)
  call MPI_Comm_get_attr(copy, key, value, flag, e)
  call check("C's attribute", flag .and. value == 4096)
  call check('the original attribute', read_in_c(MPI_COMM_WORLD, key) == large)

  call MPI_Grequest_start(query, release, release, 42_MPI_ADDRESS_KIND, request, e)
  call MPI_Grequest_complete(request, e)
  call MPI_Wait(request, status, e)
  call MPI_Get_count(status, MPI_INTEGER, count, e)
  call check('a generalized request', count == 3 .and. tag_in_c(status) == 42)
  call check('MPI_F_STATUS_IGNORE', tag_in_c(MPI_STATUS_IGNORE) == -1)

  ! The array of datatypes is not needed once the call has returned, and an optimizer must not keep `got` in registers.
  sent = [10, 20] + rank
  got = 0
  call MPI_Ialltoallw(sent, [1, 1], [0, 4], [MPI_INTEGER, MPI_INTEGER], got, [1, 1], [0, 4], [MPI_INTEGER, MPI_INTEGER], &
    copy, request, e)
  call MPI_Wait(request, MPI_STATUS_IGNORE, e)
  call MPI_F_sync_reg(got)
  call check('MPI_Ialltoallw', all(got == [10, 11] + 10 * rank))

  do i = 1, 40
    call MPI_Irecv(many(i), 1, MPI_INTEGER, rank, i, copy, requests(i), e)
    if (i > 1) call MPI_Send(i, 1, MPI_INTEGER, rank, i, copy, e)
  end do
  done = 0
  do while (done < 39)
    call MPI_Waitsome(40, requests, count, indices, MPI_STATUSES_IGNORE, e)
    call check('the indices of MPI_Waitsome', all(many(indices(:count)) == indices(:count)))
    done = done + count
  end do
  call check('the handles of MPI_Waitsome', requests(1) /= MPI_REQUEST_NULL .and. all(requests(2:) == MPI_REQUEST_NULL))
  call MPI_Cancel(requests(1), e)
  call MPI_Wait(requests(1), status, e)
  call MPI_Test_cancelled(status, flag, e)
  call check('MPI_Cancel', flag)

  call MPI_Cart_create(copy, 1, [2], [.true.], .false., ring, e)
  call MPI_Cart_get(ring, 1, sent, periods, got, e)
  call check('an array of logicals', periods(1) .eqv. .true.)
  ends = 1 - rank
  call MPI_Dist_graph_create_adjacent(copy, 1, ends, MPI_UNWEIGHTED, 1, ends, MPI_UNWEIGHTED, MPI_INFO_NULL, .false., ring, e)
  call MPI_Dist_graph_neighbors_count(ring, i, count, flag, e)
  call check('MPI_UNWEIGHTED', .not. flag)

  call MPI_Win_allocate(8_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, copy, base, win, e)
  call c_f_pointer(base, memory, [2])
  call MPI_Win_get_attr(win, MPI_WIN_SIZE, value, flag, e)
  call check('MPI_WIN_SIZE', value == 8)
  call MPI_Win_get_attr(win, MPI_WIN_BASE, value, flag, e)
  call check('MPI_WIN_BASE', value == transfer(base, value))
  call MPI_Win_fence(0, win, e)
  call MPI_Put(rank, 1, MPI_INTEGER, 1 - rank, 1_MPI_ADDRESS_KIND, 1, MPI_INTEGER, win, e)
  call MPI_Win_fence(0, win, e)
  call check('MPI_Put', memory(2) == 1 - rank)
  call MPI_Win_free(win, e)

  call MPI_Finalize(e)
  print '(a)', 'ok'
end program
