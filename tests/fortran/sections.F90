! Array sections in each kind of call, large counts, our extensions and a profiler, through mpi_f08. It runs on 2 ranks.

! flang 19 cannot compile a procedure with an argument of assumed rank.
#if !defined(__flang__) || __flang_major__ > 19
#define PROFILED
#endif

module counters
  integer :: sends = 0
end module

program sections
  use mpi_f08
  use counters
  implicit none
  type :: point
    integer :: id
    complex :: z
  end type
  integer :: rank, peer, i, n, e
  integer, asynchronous :: a(24), b(24), cube(5, 4, 6), flat(120)
  type(MPI_Comm) :: comm
  type(MPI_Request) :: requests(3)

  call MPI_Init()
  call MPI_Comm_dup(MPI_COMM_WORLD, comm)
  call MPI_Comm_rank(comm, rank)
  peer = 1 - rank
  call every_count_of_a_block()
  call components_and_characters()
  call datatypes_that_straddle_gaps()
  call collectives()
  call partitions()
  call windows()
  call refusals()
  call MPI_Finalize()
  print '(a)', 'ok'

contains
  subroutine check(what, holds)
    character(*) :: what
    logical :: holds
    if (holds) return
    print *, 'wrong: ', what
    error stop
  end subroutine

  subroutine reset()
    a = [(100 * rank + i, i = 1, 24)]
    b = 0
  end subroutine

  subroutine every_count_of_a_block()
    integer :: expected(18)
    cube = reshape([(i, i = 1, 120)], shape(cube))
    expected = pack(cube(2:4, 4:1:-2, 1:5:2), .true.)
    do n = 0, 18
      flat = 0
      call MPI_Irecv(flat, 120, MPI_INTEGER, peer, 0, comm, requests(1))
      call MPI_Isend(cube(2:4, 4:1:-2, 1:5:2), n, MPI_INTEGER, peer, 0, comm, requests(2))
      call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
      call check('a part of a block', all(flat(:n) == expected(:n)) .and. all(flat(n + 1:) == 0))
    end do
#ifdef PROFILED
    call check('the profiler', sends == 19)
#endif
  end subroutine

  subroutine components_and_characters()
    type(point), asynchronous :: from(4), to(4)
    character(3), asynchronous :: words(4), heard(4)
    from = [(point(i, cmplx(i, rank)), i = 1, 4)]
    to = point(-1, 0)
    call MPI_Irecv(to%z, 4_MPI_COUNT_KIND, MPI_COMPLEX, peer, 0, comm, requests(1))
    call MPI_Barrier(comm)
    call MPI_Isend(from%z, 4, MPI_COMPLEX, peer, 0, comm, requests(2))
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
    call check('components', all(to%id == -1) .and. all(to%z == [(cmplx(i, peer), i = 1, 4)]))

    words = ['one', 'two', 'six', 'ten']
    heard = '...'
    call MPI_Sendrecv(words(1:4:2), 6, MPI_CHARACTER, peer, 0, heard(2:4:2), 6, MPI_CHARACTER, peer, 0, comm, &
      MPI_STATUS_IGNORE)
    call MPI_Irecv(heard(1:3:2), 6, MPI_CHARACTER, peer, 0, comm, requests(1))
    call MPI_Isend(words(2:4:2), 6, MPI_CHARACTER, peer, 0, comm, requests(2))
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
    call check('characters', all(heard == ['two', 'one', 'ten', 'six']))
  end subroutine

  ! Two receives fill alternate elements of one section, while the program writes a third part of it.
  subroutine datatypes_that_straddle_gaps()
    type(MPI_Datatype) :: odd, even
    call MPI_Type_create_indexed_block(2, 1, [0, 2], MPI_INTEGER, odd)
    call MPI_Type_create_indexed_block(2, 1, [1, 3], MPI_INTEGER, even)
    call MPI_Type_commit(odd)
    call MPI_Type_commit(even)
    call reset()
    call MPI_Irecv(b(1:10:2), 1, odd, peer, 1, comm, requests(1))
    call MPI_Irecv(b(1:10:2), 1, even, peer, 2, comm, requests(2))
    b(9) = -1
    call MPI_Send(a(1:24:3), 1, odd, peer, 1, comm)
    call MPI_Send(a(1:24:3), 1, even, peer, 2, comm)
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
    call check('copies', all(b(1:7:2) == 100 * peer + [1, 4, 7, 10]) .and. b(9) == -1 .and. all(b(2:24:2) == 0))
  end subroutine

  subroutine collectives()
    logical :: done
    call reset()
    call MPI_Iallgather(a(1:6:3), 2, MPI_INTEGER, b(2:8:2), 2, MPI_INTEGER, comm, requests(1))
    done = .false.
    do while (.not. done)
      call MPI_Request_get_status(requests(1), done, MPI_STATUS_IGNORE)
    end do
    call check('MPI_Iallgather', all(b(:8) == [0, 1, 0, 4, 0, 101, 0, 104]))
    b(2) = -1
    call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
    call check('one copy back', b(2) == -1)

    b = 0
    call MPI_Iallreduce(a(1:3:2), b(1:3:2), 2, MPI_INTEGER, MPI_SUM, MPI_COMM_SELF, requests(1))
    call MPI_Iallreduce(a(2:4:2), b(2:4:2), 2, MPI_INTEGER, MPI_SUM, MPI_COMM_SELF, requests(2))
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
    call check('requests that are complete at once', all(b(:4) == a(:4)))

    call MPI_Allreduce_init(a(1:6:3), b(4:2:-2), 2, MPI_INTEGER, MPI_SUM, comm, MPI_INFO_NULL, requests(1))
    do n = 1, 3
      a(1) = n
      b = 0
      call MPI_Start(requests(1))
      call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
      call check('MPI_Allreduce_init', all(b(:4) == [0, 108, 0, 2 * n]))
    end do
    call MPI_Request_free(requests(1))

    call reset()
    call MPI_Allreduce(MPI_IN_PLACE, a(1:3:2), 2, MPI_INTEGER, MPI_MAX, comm)
    call check('MPI_IN_PLACE', all(a(:3) == [101, 100 * rank + 2, 103]))

    ! A message arrives in a part of the section that the blocking call does not use.
    b = 0
    if (rank == 0) then
      call MPI_Irecv(b(15), 1, MPI_INTEGER, 1, 0, comm, requests(1))
      call MPI_Send(n, 0, MPI_INTEGER, 1, 0, comm)
    else
      call MPI_Recv(n, 0, MPI_INTEGER, 0, 0, comm, MPI_STATUS_IGNORE)
      call MPI_Ssend(7, 1, MPI_INTEGER, 0, 0, comm)
    end if
    call MPI_Allreduce([1, 2], b(1:16:2), 2, MPI_INTEGER, MPI_SUM, comm)
    if (rank == 0) call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
    call check('the rest of a section', all(b(1:3:2) == [2, 4]) .and. b(15) == 7 * (1 - rank))
  end subroutine

  subroutine partitions()
    logical :: flag
    call reset()
    call MPI_Precv_init(b(1:24:4), 3, 2_MPI_COUNT_KIND, MPI_INTEGER, peer, 0, comm, MPI_INFO_NULL, requests(1))
    call MPI_Psend_init(a(1:12:2), 3, 2_MPI_COUNT_KIND, MPI_INTEGER, peer, 0, comm, MPI_INFO_NULL, requests(2))
    call MPI_Startall(2, requests)
    call MPI_Pready(1, requests(2))
    flag = .false.
    do while (.not. flag)
      call MPIX_Parrived_any(requests(1), n, flag)
    end do
    call check('a partition', n == 1 .and. all(b(9:13:4) == 100 * peer + [5, 7]))
    call MPI_Barrier(comm)
    call MPI_Pready_list(2, [0, 2], requests(2))
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
    call check('all partitions', all(b(1:24:4) == 100 * peer + [1, 3, 5, 7, 9, 11]))
    call MPI_Request_free(requests(1))
    call MPI_Request_free(requests(2))
  end subroutine

  subroutine windows()
    type(MPI_Win) :: win
    call reset()
    flat = 0
    call MPI_Win_create(flat, 480_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, comm, win)
    call MPI_Win_lock_all(0, win)
    call MPIX_Put_notify(a(1:9:4), 3, MPI_INTEGER, peer, 0_MPI_ADDRESS_KIND, 3, MPI_INTEGER, MPIX_WIN_NOTIFY_COUNTERS - 1, win)
    call MPIX_Win_notify_wait(win, MPIX_WIN_NOTIFY_COUNTERS - 1, 1_MPI_COUNT_KIND)
    call check('MPIX_Put_notify', all(flat(:3) == 100 * peer + [1, 5, 9]))
    call MPI_Get_accumulate(a(2:4:2), 2, MPI_INTEGER, b(1:6:5), 2, MPI_INTEGER, rank, 0_MPI_ADDRESS_KIND, 2, MPI_INTEGER, &
      MPI_SUM, win)
    call MPI_Win_unlock_all(win)
    call check('MPI_Get_accumulate', all(b(1:6:5) == 100 * peer + [1, 5]) .and. all(flat(:2) == [103, 109]))
    call MPI_Win_free(win)
  end subroutine

  subroutine refused(expected, words)
    integer :: expected, class, length
    character(*) :: words
    character(MPI_MAX_ERROR_STRING) :: text
    call MPI_Error_class(e, class)
    call MPI_Error_string(e, text, length)
    call check(words, class == expected .and. index(text, words) > 0)
  end subroutine

  subroutine refusals()
    type(MPI_Win) :: win
    call MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN)
    call MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN)
    call MPI_Recv(b(1:6:2), 4, MPI_INTEGER, peer, 0, comm, MPI_STATUS_IGNORE, e)
    call refused(MPI_ERR_COUNT, 'fewer elements')
    call MPI_Win_create(b(1:6:2), 12_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, comm, win, e)
    call refused(MPI_ERR_BUFFER, 'contiguous array')
    call MPI_Psend_init(cube(1:3, :, 1), 6, 2_MPI_COUNT_KIND, MPI_INTEGER, peer, 0, comm, MPI_INFO_NULL, requests(1), e)
    call refused(MPI_ERR_BUFFER, 'straddles')
    call MPI_Irecv(b(1:4:2), 1, MPI_2INTEGER, rank, 5, comm, requests(1))
    call MPI_Request_free(requests(1), e)
    call refused(MPI_ERR_REQUEST, 'copy')
    call MPI_Send([7, 8], 1, MPI_2INTEGER, rank, 5, comm)
    call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
    call check('a request that was not freed', all(b(1:4:2) == [7, 8]))
  end subroutine
end program

#ifdef PROFILED
subroutine MPI_Isend_f08ts(buf, count, datatype, dest, tag, comm, request, ierror)
  use mpi_f08, replaced => MPI_Isend_f08ts
  use counters
  implicit none
  type(*), dimension(..), intent(in), asynchronous, target :: buf
  integer, intent(in) :: count, dest, tag
  type(MPI_Datatype), intent(in) :: datatype
  type(MPI_Comm), intent(in) :: comm
  type(MPI_Request), intent(out) :: request
  integer, optional, intent(out) :: ierror
  sends = sends + 1
  call PMPI_Isend(buf, count, datatype, dest, tag, comm, request, ierror)
end subroutine
#endif
