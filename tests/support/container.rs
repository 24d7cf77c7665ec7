//! What a container's seccomp profile often forbids.

use libc::*;
use std::io;

/// Forbids cross-memory attach and `userfaultfd` to this thread and all that it starts. It makes system calls only.
pub fn confine() -> io::Result<()> {
    let step = |code: u32, jt, k| sock_filter { code: code as u16, jt, jf: 0, k };
    let mut filter = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, 3, SYS_userfaultfd as u32),
        step(BPF_JMP | BPF_JEQ, 2, SYS_process_vm_readv as u32),
        step(BPF_JMP | BPF_JEQ, 1, SYS_process_vm_writev as u32),
        step(BPF_RET, 0, SECCOMP_RET_ALLOW),
        step(BPF_RET, 0, SECCOMP_RET_ERRNO | EPERM as u32),
    ];
    rustix::thread::set_no_new_privs(true)?;
    let program = sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the kernel copies the program, which is valid during the call.
    match unsafe { prctl(PR_SET_SECCOMP, c_ulong::from(SECCOMP_MODE_FILTER), &raw const program) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
