package fault

import "strings"

const waiverLead = ", or run without the "

// OrWaive adds to a remedy the other choice, of waiving the layer that is missing.
func OrWaive(remedy, layer string) string {
	return remedy + waiverLead + layer + " layer: " + AllowMissing.Is(layer)
}

// CutWaiver undoes OrWaive. The layer is empty if the remedy offers no waiver.
func CutWaiver(withWaiver string) (remedy, layer string) {
	remedy, waiver, _ := strings.Cut(withWaiver, waiverLead)
	layer, _, _ = strings.Cut(waiver, " ")
	return remedy, layer
}
