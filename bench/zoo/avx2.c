// Hides AVX-512 from the process that preloads it, and with ONNXSPLIT_SIMD=avx2 also AVX-VNNI, so that ONNX Runtime
// picks the kernels that it would on a laptop. It needs Linux and a processor that can trap CPUID (the flag cpuid_fault).
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

static int keepsVNNI;

static long allowCPUID(int allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed); }

static void answer(int number, siginfo_t *info, void *context) {
	greg_t *r = ((ucontext_t *)context)->uc_mcontext.gregs;
	if (info->si_code != SI_KERNEL || memcmp((void *)r[REG_RIP], "\x0f\xa2", 2) != 0) { // a real fault
		signal(number, SIG_DFL);
		return;
	}
	unsigned leaf = r[REG_RAX], subleaf = r[REG_RCX], a, b, c, d;
	allowCPUID(1);
	__cpuid_count(leaf, subleaf, a, b, c, d);
	allowCPUID(0);
	if (leaf == 7 && subleaf == 0) {
		b &= ~(bit_AVX512F | bit_AVX512DQ | bit_AVX512IFMA | bit_AVX512CD | bit_AVX512BW | bit_AVX512VL);
		c &= ~(bit_AVX512VBMI | bit_AVX512VBMI2 | bit_AVX512VNNI | bit_AVX512BITALG | bit_AVX512VPOPCNTDQ);
		d &= ~(bit_AVX512FP16 | bit_AMX_BF16 | bit_AMX_TILE | bit_AMX_INT8);
	} else if (leaf == 7 && subleaf == 1) {
		a &= ~(bit_AVX512BF16 | (keepsVNNI ? 0 : bit_AVXVNNI));
	}
	r[REG_RAX] = a, r[REG_RBX] = b, r[REG_RCX] = c, r[REG_RDX] = d, r[REG_RIP] += 2;
}

__attribute__((constructor)) static void trap(void) {
	const char *set = getenv("ONNXSPLIT_SIMD");
	keepsVNNI = set && strcmp(set, "avxvnni") == 0;
	sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = answer, .sa_flags = SA_SIGINFO}, NULL);
	if (allowCPUID(0) != 0) {
		perror("this system cannot hide instructions from a process: arch_prctl");
		exit(1);
	}
}
