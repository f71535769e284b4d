SECTIONS { .note.gnu.build-id : { id_note = .; *(.note.gnu.build-id) } } INSERT AFTER .interp;
