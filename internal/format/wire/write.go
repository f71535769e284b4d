package wire

// Append encodes the header.
func (h *Header) Append(b []byte) []byte {
	b = h.Order.Append(b, 2, Magic)
	b = append(b, h.Version, h.Flags, h.ABI, byte(h.FixedFP), byte(h.FixedRA), h.AuxLen)
	for _, v := range [...]uint32{h.NumFDEs, h.NumRows, h.RowsLen, h.FDEsOff, h.RowsOff} {
		b = h.Order.Append(b, 4, uint64(v))
	}
	return b
}

// AppendFDE encodes an index entry. f.RowsOff counts from rowsBase to the attribute, if there is one.
func (l *Layout) AppendFDE(b []byte, o Order, start int64, rowsBase uint32, f *FDE) []byte {
	b = o.Append(b, l.StartSize, uint64(start))
	b = o.Append(b, 4, uint64(f.Size))
	b = o.Append(b, 4, uint64(rowsBase+f.RowsOff))
	if l.AttrSize != 0 {
		return b
	}
	b = append(o.Append(b, 4, uint64(f.NumRows)), f.Info)
	if l.ImpliedRepeat != 0 {
		return b
	}
	return append(b, f.Repeat, 0, 0)
}

// AppendAttr encodes what goes in front of an FDE's rows, which may be nothing.
func (l *Layout) AppendAttr(b []byte, o Order, f *FDE) []byte {
	if l.AttrSize == 0 {
		return b
	}
	return append(o.Append(b, 2, uint64(f.NumRows)), f.Info, f.Info2, f.Repeat)
}
