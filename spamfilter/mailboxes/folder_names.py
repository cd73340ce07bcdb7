"""The names that mail clients and providers give to special folders, in their main languages.

Letter case, accents, hyphens and underscores make no difference. `folder_roles.py` applies these.
"""

INBOX = """inbox, posteingang, boîte de réception, courrier entrant, bandeja de entrada, recibidos,
    safata d'entrada, posta in arrivo, caixa de entrada, postvak in, inkorg, inkorgen, innboks,
    indbakke, saapuneet, odebrane, skrzynka odbiorcza, doručená pošta, beérkezett üzenetek,
    beérkező levelek, gelen kutusu, εισερχόμενα, входящие, вхідні, входящи, 受信トレイ, 受信箱,
    收件箱, 收件匣, 받은편지함, 받은 편지함, דואר נכנס, البريد الوارد, علبة الوارد, hộp thư đến,
    kotak masuk, กล่องจดหมาย"""

JUNK = """junk, junk mail, junkmail, junk e-mail, junk email, junk folder, spam, spam mail,
    learn spam, train spam, spams,
    spambox, spam folder, spamverdacht, indésirable, indésirables, courrier indésirable,
    courriers indésirables, éléments indésirables, pourriel, pourriels, correo no deseado,
    no deseado, no deseados, correo basura, correu brossa, correo lixo, zabor-posta,
    posta indesiderata, indesiderata, lixo eletrônico, lixo electrónico, e-mail de lixo,
    correio eletrónico não solicitado, ongewenste e-mail, ongewenste berichten, ongewenste mail,
    ongewenste post, skräppost, søppelpost, uønsket e-post, uønsket e-mail, uønsket mail,
    uønsket post, ruslpóstur, roskaposti, rämpspost, rämpsposti, mēstules, nevēlamais e-pasts,
    šlamštas, brukalas, wiadomości-śmieci, niechciana poczta, spamowanie, nevyžádaná pošta,
    nevyžádaná, nevyžiadaná pošta, nevyžiadaná, neželena pošta, neželena e-pošta, neželjena pošta,
    bezvrijedna e-pošta, levélszemét, e-mail nedorit, mesaje nedorite, gereksiz e-posta,
    istenmeyen, istenmeyen e-posta, istenmeyen posta, önemsiz e-posta, ανεπιθύμητα,
    ανεπιθύμητη αλληλογραφία, спам, нежелательная почта, небажана пошта, нежелана поща,
    нежељена пошта, 迷惑メール, 迷惑メールフォルダ, 垃圾邮件, 垃圾郵件, 垃圾電郵, 垃圾信件,
    垃圾信件匣, 스팸, 스팸함, 스팸메일함, 스팸편지함, 정크, 정크 메일, ספאם, דואר זבל,
    الرسائل غير المرغوب فيها, الرسائل العشوائية, البريد العشوائي, البريد الإلكتروني غير الهام,
    هرزنامه, thư rác, email sampah, จดหมายขยะ, อีเมลขยะ, สแปม, स्पैम"""

# Some providers call the junk folder this, and some people a folder of their own.
AMBIGUOUS_JUNK = """bulk, bulk mail, correo masivo, hromadné, unerwünscht, ongewenst, reclame,
    indesejado, indesejados, uønsket, skräp, niechciane, kéretlen, nesolicitate, gereksiz,
    istenmiyor"""

TRASH = """trash, trash can, bin, recycle bin, wastebasket, deleted, deleted items, deleted mail,
    deleted messages, expunged, recoverable items, papierkorb, mülleimer, gelöscht,
    gelöschte elemente, gelöschte objekte, gelöschte nachrichten, corbeille, poubelle,
    éléments supprimés, messages supprimés, papelera, eliminados, elementos eliminados,
    elementos borrados, paperera, elements suprimits, zakarrontzia, cestino, posta eliminata,
    elementi eliminati, lixeira, lixo, reciclagem, itens excluídos, itens eliminados,
    itens apagados, prullenbak, prullenmand, verwijderde items, verwijderde berichten, papperskorg,
    papperskorgen, borttaget, borttagna objekt, papirkurv, slettet, slettet post,
    slettede elementer, slettede beskeder, rusl, roskakori, poistetut, prügikast, kustutatud,
    miskaste, šiukšlinė, šiukšliadėžė, kosz, elementy usunięte, usunięte, koš, odstraněná pošta,
    odstraněné položky, odstránené položky, smeti, smeće, otpad, izbrisano, izbrisane stavke, kuka,
    lomtár, törölt elemek, coș de gunoi, gunoi, elemente șterse, çöp, çöp kutusu, silinmiş öğeler,
    κάδος, κάδος απορριμμάτων, απορρίμματα, διαγραμμένα, корзина, удаленные, кошик, смітник,
    видалені, кошче, изтрити, отпад, ゴミ箱, ごみ箱, 削除済みアイテム, 已删除, 已删除邮件, 废纸篓,
    废件箱, 回收站, 垃圾桶, 刪除的郵件, 已刪除項目, 휴지통, 지운 편지함, אשפה, פריטים שנמחקו,
    المهملات, سلة المهملات, العناصر المحذوفة, سطل زباله, thùng rác, sampah, tong sampah, ถังขยะ,
    ट्रैश"""

DRAFTS = """drafts, draft, templates, outbox, unsent messages, entwürfe, entwurf, vorlagen,
    postausgang, brouillons, brouillon, modèles, boîte d'envoi, borradores, borrador, plantillas,
    bandeja de salida, esborranys, bozze, bozza, posta in uscita, rascunhos, rascunho,
    caixa de saída, concepten, postvak uit, utkast, kladd, kladder, drög, luonnokset, mustandid,
    melnraksti, juodraščiai, wersje robocze, kopie robocze, robocze, szkice, koncepty, rozepsané,
    osnutki, skice, nacrti, piszkozatok, ciorne, schițe, taslaklar, πρόχειρα, черновики, исходящие,
    чернетки, чернови, 下書き, 草稿, 草稿箱, 草稿夹, 草稿匣, 임시보관함, 임시 보관함, טיוטות,
    المسودات, مسودات, thư nháp, draf, ฉบับร่าง"""

SENT = """sent, sent items, sent mail, sent messages, gesendet, gesendete elemente,
    gesendete objekte, gesendete nachrichten, envoyés, éléments envoyés, messages envoyés, enviado,
    enviados, enviadas, elementos enviados, enviats, itens enviados, e-mails enviados,
    correio enviado, posta inviata, inviata, inviati, verzonden, verzonden items,
    verzonden berichten, skickat, skickade, sendt, sendt post, sendte elementer, lähetetyt,
    saadetud, nosūtītie, išsiųsti, wysłane, elementy wysłane, odeslané, odeslaná pošta, odoslané,
    odoslaná pošta, poslano, elküldött, elküldött elemek, elküldött levelek, trimise,
    elemente trimise, gönderilmiş, gönderilmiş öğeler, gönderilmiş postalar, απεσταλμένα,
    отправленные, надіслані, изпратени, 送信済み, 送信済みメール, 送信済みアイテム, 送信済みトレイ,
    已发送, 已发送邮件, 已发邮件, 寄件備份, 보낸편지함, 보낸 편지함, נשלח, פריטים שנשלחו,
    البريد المرسل, العناصر المرسلة, đã gửi, terkirim, ส่งแล้ว"""

ALL = """all mail, all messages, alle nachrichten, tous les messages, todos, todos os e-mails,
    todo o correio, tutti i messaggi, alle e-mail, alla mail, all e-post, alle mails,
    kaikki viestit, wszystkie, všechny zprávy, összes levél, tüm postalar, όλα τα μηνύματα,
    вся почта, уся пошта, すべてのメール, 所有邮件, 全部郵件, 전체보관함"""

# Exchange lists these over IMAP, filled with placeholders. A user's mail folder may have any one
# of the names, so they count only in an account with two of them, one a calendar or contacts.
CALENDAR_OR_CONTACTS = """calendar, kalender, calendrier, calendario, agenda, kalenteri, kalendarz,
    kalendář, naptár, takvim, ημερολόγιο, календарь, 予定表, 日历, 行事曆, 일정, contacts, kontakte,
    contactos, contatos, contatti, contactpersonen, kontakter, yhteystiedot, kontakty, névjegyek,
    kişiler, επαφές, контакты, 連絡先, 联系人, 連絡人, 연락처"""

NON_MAIL = f"""{CALENDAR_OR_CONTACTS},
    tasks, aufgaben, tâches, tareas, tarefas, attività, taken, uppgifter, oppgaver,
    opgaver, tehtävät, zadania, úkoly, feladatok, görevler, εργασίες, задачи, タスク, 任务, 작업,
    notes, notizen, notas, anotações, note, notities, anteckningar, notater, noter, muistiinpanot,
    notatki, poznámky, feljegyzések, notlar, σημειώσεις, заметки, メモ, 便笺, 메모, journal, diario,
    logboek, dziennik, дневник, suggested contacts, conversation history, rss feeds, sync issues,
    synchronisierungsprobleme, problèmes de synchronisation, problemas de sincronización"""

# Patterns that match anywhere in the name of a folder which may contain spam.
SUSPECT = r"""spam(?!assassin), junk, phish, \bscams?\b, \bfraud, \bvirus, malware, \binfected,
    quarant[aei]i?n, cuarentena, quarenten, karant[aei]e?n, kwarantann, карантин, 隔离, 隔離,
    \bunsure, \buncertain, suspect, suspicious, verdacht, sospech, sospett, \bblocked, blacklist,
    blocklist, unwanted, unsolicited, false negative, \btrash, \bdeleted, hameconnage, arnaque,
    indesir, indesider, deseado, pourriel, ongewenst, istenmeyen, спам, фишинг, 迷惑, 垃圾, 스팸"""
