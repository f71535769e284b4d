# Keeps the interpreter's hashes, sorting and regular expressions busy.
while (1) {
    my %count;
    $count{$_ =~ s/(\d)\1+/$1/gr}++ for map { $_ * 7919 % 100003 } 1 .. 20000;
    my @sorted = sort { $count{$a} <=> $count{$b} or $a cmp $b } keys %count;
}
