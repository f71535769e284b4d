# The dh addon. Build-Depends: dh-sequence-sframe turns it on.
use strict;
use warnings;
use Debian::Debhelper::Dh_Lib;

# Before debug information is compressed or split off, so that the debug files match.
insert_before('dh_dwz', 'dh_sframe') or insert_before('dh_strip', 'dh_sframe');

1;
