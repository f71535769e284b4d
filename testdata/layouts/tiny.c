int marker(int x) { return x + 1; }
