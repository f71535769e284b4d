# A cold part starts with FP saved. After the restore FP is unsaved, as in the CIE;
# GNU as goes back to the first row instead.
	.text
	# Without a function before it, the first row would become the CIE.
hot_part:
	.cfi_startproc
	ret
	.cfi_endproc

	.globl cold_part
	.type cold_part,@function
cold_part:
	.cfi_startproc
	.cfi_def_cfa_offset 16
	.cfi_offset %rbp,-16
	nop
	pop %rbp
	.cfi_restore %rbp
	.cfi_def_cfa_offset 8
	ret
	.cfi_endproc
	.size cold_part,.-cold_part

	.section .note.GNU-stack,"",@progbits
