project('taskflow')
