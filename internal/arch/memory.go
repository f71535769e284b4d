package arch

// Memory is an address space.
type Memory interface {
	ReadMemory(b []byte, addr uint64) bool
}

// ReadWord returns the 64-bit word at addr, or 0 if that cannot be read.
func (a *Arch) ReadWord(m Memory, addr uint64) (word uint64, isRead bool) {
	var b [8]byte
	if !m.ReadMemory(b[:], addr) {
		return 0, false
	}
	return a.Order.U64(b[:]), true
}

// Excerpt is a Memory of which one run of bytes is known.
type Excerpt struct {
	Start uint64
	Bytes []byte
}

// ReadMemory fills b from addr, and reports whether the excerpt holds all of it.
func (e *Excerpt) ReadMemory(b []byte, addr uint64) bool {
	at := addr - e.Start
	return at < uint64(len(e.Bytes)) && copy(b, e.Bytes[at:]) == len(b)
}
