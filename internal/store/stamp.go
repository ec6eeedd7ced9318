package store

// A Stamp is the pair of indexes that rows carry and clients see. Embed it.
type Stamp struct {
	CreateIndex uint64
	ModifyIndex uint64
}

// Stamps returns the stamp of a row that embeds it.
func (s *Stamp) Stamps() *Stamp { return s }

// Next returns the stamp for a row that tx writes over a row stamped s. The zero
// Stamp stands for no earlier row.
func (s Stamp) Next(tx *Tx) Stamp {
	if s.CreateIndex == 0 {
		s.CreateIndex = tx.Index
	}
	s.ModifyIndex = tx.Index
	return s
}
